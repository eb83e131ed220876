-- Every operation on the counters. ARGV: the rollout's key prefix, the epoch, the shop, the operation, its JSON, the
-- server's run id, and the epoch of the last fill.
-- Large numbers travel as text, because Lua would print them rounded.
local rollout, epoch, operation, request = ARGV[1], tonumber(ARGV[2]), ARGV[4], cjson.decode(ARGV[5])
local shop = rollout .. ARGV[3] .. ':'
local state = rollout .. 'state'        -- hash: epoch, revision, and the fields of `is_filled` and `changed_shops`
local shops = rollout .. 'shops'        -- sorted set: shop by its last revision
local texts = shop .. 'texts'           -- hash: id -> text
local revisions = shop .. 'revisions'   -- sorted set: id by revision
local takings = shop .. 'takings'       -- hash: id -> [[item, location, quantity]], while it takes them
local deadlines = shop .. 'deadlines'   -- sorted set: the same ids by deadline
local PAGE = 500

-- A hash with the fields on_hand:LOCATION, version:LOCATION and held:LOCATION.
local function counter(item) return shop .. 'item:' .. item end
local function number(key, field) return tonumber(redis.call('HGET', key, field) or 0) end
local function digits(value) return string.format('%.0f', value) end

local function taken_by(id)
    local lines = redis.call('HGET', takings, id)
    return lines and cjson.decode(lines) or {}
end

local function give_back(id, lines)
    if #lines == 0 then return end
    for _, line in ipairs(lines) do redis.call('HINCRBY', counter(line[1]), 'held:' .. line[2], digits(-line[3])) end
    redis.call('HDEL', takings, id)
    redis.call('ZREM', deadlines, id)
end

local function fits(lines, own)
    local credit = {}
    for _, line in ipairs(own) do credit[#line[1] .. ':' .. line[1] .. line[2]] = line[3] end
    for _, line in ipairs(lines) do
        local key, more = counter(line[1]), line[3] - (credit[#line[1] .. ':' .. line[1] .. line[2]] or 0)
        if more > 0 and number(key, 'on_hand:' .. line[2]) - number(key, 'held:' .. line[2]) < more then return false end
    end
    return true
end

-- A server keeps its connections and its run id when it is demoted and promoted, so each call must ask for its role.
local replication = redis.call('INFO', 'replication')
if string.find(replication, 'role:slave', 1, true) then return redis.error_reply('READONLY the server is a replica') end
local replication_id = string.match(replication, 'master_replid:(%x+)') or ''

-- A restart changes the run id, and a promotion the replication id. Either may have lost the last writes.
local function is_filled()
    local mark = redis.call('HMGET', state, 'filled', 'filled_replication_id', 'filled_in')
    if mark[1] ~= ARGV[6] or tonumber(mark[3] or 0) < tonumber(ARGV[7]) then return false end
    if not mark[2] then redis.call('HSET', state, 'filled_replication_id', replication_id) end
    return not mark[2] or mark[2] == replication_id
end

local known = number(state, 'epoch')
if known > epoch then return {'fenced', false} end
if known < epoch then redis.call('HSET', state, 'epoch', ARGV[2]) end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local lapsed = redis.call('ZRANGEBYSCORE', deadlines, '-inf', digits(now), 'LIMIT', 0, PAGE)
for _, id in ipairs(lapsed) do
    give_back(id, taken_by(id))
    redis.call('ZREM', deadlines, id)
end
-- A script holds up every other client, so a long backlog is worked off over several calls.
if #lapsed == PAGE then return {'again', false} end

if operation == 'mark_filled' then
    return {'done', redis.call('HSET', state, 'filled', ARGV[6], 'filled_replication_id', replication_id, 'filled_in', ARGV[7])}
end

if operation == 'server' then
    local uptime = tonumber(string.match(redis.call('INFO', 'server'), 'uptime_in_seconds:(%d+)') or 0)
    local is_copy = redis.call('HEXISTS', state, 'filled') == 1 and number(state, 'filled_in') >= tonumber(ARGV[7])
    return {'done', {ARGV[6], math.max(uptime, 0), is_copy and 1 or 0}}
end

if operation == 'read' then
    local ids, records, counters = request.ids, {}, {}
    if request.skip then ids = redis.call('ZRANGE', deadlines, request.skip, request.skip + PAGE - 1) end
    if request.after then ids = redis.call('ZRANGEBYSCORE', revisions, '(' .. request.after, '+inf', 'LIMIT', 0, PAGE) end
    for _, id in ipairs(ids) do
        local text = redis.call('HGET', texts, id)
        if text then records[#records + 1] = {id, tonumber(redis.call('ZSCORE', revisions, id) or 0), text} end
    end
    for index, item in ipairs(request.items) do counters[index] = redis.call('HGETALL', counter(item)) end
    return {'done', {now, is_filled() and 1 or 0, records, counters}}
end

-- A writer that does not keep `shops` leaves `listed` behind `revision`. The list is complete only after its writes.
local last_revision = number(state, 'revision')
local has_unlisted_writes = number(state, 'listed') ~= last_revision

if operation == 'changed_shops' then
    local after = tonumber(request.after)
    local is_complete = after > 0 and after >= (has_unlisted_writes and last_revision or number(state, 'unlisted'))
    local changed = is_complete and redis.call('ZRANGEBYSCORE', shops, '(' .. request.after, '+inf') or {}
    return {'done', {last_revision, is_complete and 1 or 0, changed}}
end

for _, count in ipairs(request.counts) do
    local key, location = counter(count[1]), count[2]
    if tonumber(count[4]) > number(key, 'version:' .. location) then
        redis.call('HSET', key, 'on_hand:' .. location, count[3], 'version:' .. location, count[4])
    end
end
-- The data may have been lost since the read that a guarded change was decided on.
local made, revision, may_decide = {}, math.max(now, last_revision), is_filled()
for index, change in ipairs(request.changes) do
    local id, own = change.id, taken_by(change.id)
    local is_current = change.expect == 'any' or tonumber(change.expect) == tonumber(redis.call('ZSCORE', revisions, id) or 0)
    made[index] = is_current and (not change.is_guarded or (may_decide and fits(change.takes, own))) and 1 or 0
    if made[index] == 1 then
        give_back(id, own)
        revision = revision + 1
        if change.text == cjson.null then
            redis.call('HDEL', texts, id)
            redis.call('ZREM', revisions, id)
        else
            redis.call('HSET', texts, id, change.text)
            redis.call('ZADD', revisions, digits(revision), id)
        end
        for _, line in ipairs(change.takes) do redis.call('HINCRBY', counter(line[1]), 'held:' .. line[2], digits(line[3])) end
        if #change.takes > 0 then
            redis.call('HSET', takings, id, cjson.encode(change.takes))
            redis.call('ZADD', deadlines, change.deadline, id)
        end
    end
end
if has_unlisted_writes then redis.call('HSET', state, 'unlisted', digits(last_revision)) end
if #request.changes > 0 then redis.call('ZADD', shops, digits(revision), ARGV[3]) end
redis.call('HSET', state, 'revision', digits(revision), 'listed', digits(revision))
return {'done', made}
