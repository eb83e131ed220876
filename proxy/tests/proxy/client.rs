//! A bare MySQL client that shows every packet, so that two paths to a server can be compared byte for byte.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use holdup_wire::{
    AuthReply, Capabilities, Command, Greeting, Header, Login, LoginHead, MAX_PAYLOAD_BYTES, MariadbCapabilities, Part,
    Reply, ServerError, Status, code, query_payload, write_message,
};
use mysql_common::crypto::encrypt;
use mysql_common::scramble::{scramble_native, scramble_sha256};

/// Far more than any step needs, so that a hang fails the test and a busy machine does not.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const CLASSIC: Capabilities = Capabilities::CLIENT_LONG_PASSWORD
    .union(Capabilities::CLIENT_TRANSACTIONS)
    .union(Capabilities::CLIENT_LOCAL_FILES)
    .union(Capabilities::CLIENT_MULTI_STATEMENTS)
    .union(Capabilities::CLIENT_MULTI_RESULTS)
    .union(Capabilities::CLIENT_PS_MULTI_RESULTS);

pub(crate) const MODERN: Capabilities = CLASSIC
    .union(Capabilities::CLIENT_DEPRECATE_EOF)
    .union(Capabilities::CLIENT_SESSION_TRACK)
    .union(Capabilities::CLIENT_QUERY_ATTRIBUTES);

/// Where and as whom to connect.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) address: SocketAddr,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) schema: Option<String>,
    pub(crate) capabilities: Capabilities,
    pub(crate) collation: u8,
    pub(crate) plugin: &'static str,
}

impl Target {
    pub(crate) fn connect(&self) -> Client {
        self.try_connect().unwrap_or_else(|error| panic!("{} cannot log in: {error}", self.user))
    }

    pub(crate) fn try_connect(&self) -> Result<Client, ServerError> {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Client { socket, capabilities: self.capabilities, sequence: 0, id: 0, nonce: Vec::new() };
        let packet = client.read().unwrap();
        if let Some(error) = ServerError::parse(&packet) {
            return Err(error);
        }
        let greeting = Greeting::parse(&packet).unwrap();
        client.capabilities &= greeting.capabilities;
        (client.id, client.nonce) = (greeting.connection_id, greeting.nonce);
        let login = Login {
            user: self.user.clone().into(),
            proof: self.proof(self.plugin.as_bytes(), &client.nonce),
            schema: self.schema.clone().map(Into::into),
            plugin: self.plugin.into(),
        };
        let (capabilities, collation) = (client.capabilities, self.collation);
        let head =
            LoginHead { capabilities, mariadb: MariadbCapabilities::empty(), max_packet_bytes: 1 << 30, collation };
        client.write(&login.to_payload(head));
        client.authenticate(self).map(|()| client)
    }

    fn proof(&self, plugin: &[u8], nonce: &[u8]) -> Vec<u8> {
        match plugin {
            b"caching_sha2_password" => scramble_sha256(nonce, self.password.as_bytes()).map(Vec::from),
            b"sha256_password" => Some(vec![1]),
            _ => scramble_native(nonce, self.password.as_bytes()).map(Vec::from),
        }
        .unwrap_or_default()
    }
}

pub(crate) struct Client {
    pub(crate) socket: TcpStream,
    pub(crate) capabilities: Capabilities,
    /// From the greeting.
    pub(crate) id: u32,
    sequence: u8,
    nonce: Vec<u8>,
}

/// Every message of one reply.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Answer(pub(crate) Vec<(Part, Vec<u8>)>);

impl Answer {
    pub(crate) fn error(&self) -> Option<ServerError> {
        self.0.last().filter(|(part, _)| *part == Part::Error).and_then(|(_, payload)| ServerError::parse(payload))
    }

    pub(crate) fn status(&self) -> Status {
        match self.0.last() {
            Some((Part::Done(end) | Part::RowsEnd(end), _)) => end.status,
            _ => panic!("{self:?} has no status"),
        }
    }

    /// The first value of each row of a text result. They must be below 64 KiB.
    pub(crate) fn column(&self) -> Vec<String> {
        let value = |row: &[u8]| match row[0] {
            0xFB => "NULL".to_owned(),
            0xFC => {
                String::from_utf8_lossy(&row[3..][..usize::from(u16::from_le_bytes([row[1], row[2]]))]).into_owned()
            }
            length => String::from_utf8_lossy(&row[1..=usize::from(length)]).into_owned(),
        };
        self.0.iter().filter(|(part, _)| *part == Part::Row).map(|(_, row)| value(row)).collect()
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |payload: &Vec<u8>| payload[..payload.len().min(300)].escape_ascii().to_string();
        write!(f, "[{}]", self.0.iter().take(12).map(|(_, payload)| shown(payload)).collect::<Vec<_>>().join(" | "))
    }
}

impl Client {
    /// Reads one message, and checks the numbering of its packets as a strict driver does.
    pub(crate) fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        loop {
            let mut header = [0; 4];
            self.socket.read_exact(&mut header)?;
            let header = Header::parse(&header).unwrap();
            let start = message.len();
            message.resize(start + header.length, 0);
            self.socket.read_exact(&mut message[start..])?;
            let is_parting_error = message.first() == Some(&0xFF) && header.sequence <= 1;
            assert!(header.sequence == self.sequence || is_parting_error, "packet {header:?} is out of order");
            self.sequence = header.sequence.wrapping_add(1);
            if header.length < MAX_PAYLOAD_BYTES {
                return Ok(message);
            }
        }
    }

    pub(crate) fn write(&mut self, payload: &[u8]) {
        let mut packets = Vec::new();
        write_message(&mut packets, &mut self.sequence, payload);
        // A connection that the peer has closed shows in the read that follows.
        let _ = self.socket.write_all(&packets);
    }

    fn authenticate(&mut self, target: &Target) -> Result<(), ServerError> {
        loop {
            let packet = self.read().unwrap();
            let answer = match AuthReply::parse(&packet).unwrap() {
                AuthReply::Accepted(_) => return Ok(()),
                AuthReply::Refused(error) => return Err(error),
                AuthReply::Switch { plugin, nonce } => {
                    self.nonce = nonce.to_vec();
                    target.proof(plugin, nonce)
                }
                AuthReply::Data([3]) => continue,
                AuthReply::Data([4]) => vec![2],
                AuthReply::Data(key) => {
                    let password = target.password.bytes().chain([0]);
                    encrypt(&password.zip(self.nonce.iter().cycle()).map(|(a, b)| a ^ b).collect::<Vec<_>>(), key)
                }
            };
            self.write(&answer);
        }
    }

    pub(crate) fn change_user(&mut self, to: &Target) -> Result<(), ServerError> {
        let (proof, schema) = (to.proof(to.plugin.as_bytes(), &self.nonce), to.schema.as_deref().unwrap_or_default());
        let who = [&[code::CHANGE_USER], to.user.as_bytes(), &[0, proof.len() as u8], &proof].concat();
        self.send(&[&who, schema.as_bytes(), &[0, to.collation, 0], to.plugin.as_bytes(), &[0]].concat());
        self.authenticate(to)
    }

    pub(crate) fn send(&mut self, command: &[u8]) {
        self.sequence = 0;
        self.write(command);
    }

    pub(crate) fn send_query(&mut self, sql: impl AsRef<[u8]>) {
        self.send(&query_payload(sql.as_ref(), self.capabilities));
    }

    /// Reads the reply to `command`, and answers a request for a file with `file`.
    pub(crate) fn receive_with(&mut self, command: Command, file: &[&[u8]]) -> io::Result<Answer> {
        let (mut reply, mut answer) = (Reply::to(command, self.capabilities), Answer::default());
        while !reply.is_complete() {
            let message = self.read()?;
            let part = reply.follow(message.len().min(MAX_PAYLOAD_BYTES), &message).unwrap();
            if part == Part::FileRequest {
                file.iter().chain([&&b""[..]]).for_each(|chunk| self.write(chunk));
            }
            answer.0.push((part, message));
        }
        Ok(answer)
    }

    pub(crate) fn receive(&mut self) -> io::Result<Answer> {
        self.receive_with(Command::Query, &[])
    }

    pub(crate) fn command(&mut self, command: &[u8]) -> Answer {
        self.send(command);
        self.receive_with(Command::parse(command), &[]).unwrap()
    }

    /// Sends all the commands in one write, then reads their replies.
    pub(crate) fn pipeline(&mut self, commands: &[Vec<u8>]) -> Vec<Answer> {
        let mut packets = Vec::new();
        commands.iter().for_each(|command| write_message(&mut packets, &mut 0, command));
        self.socket.write_all(&packets).unwrap();
        let receive = |command: &Vec<u8>| {
            self.sequence = 1;
            self.receive_with(Command::parse(command), &[]).unwrap()
        };
        commands.iter().map(receive).collect()
    }

    pub(crate) fn try_query(&mut self, sql: impl AsRef<[u8]>) -> io::Result<Answer> {
        self.send_query(sql);
        self.receive()
    }

    pub(crate) fn query(&mut self, sql: impl AsRef<[u8]>) -> Answer {
        self.try_query(sql).unwrap()
    }

    /// Runs a statement that must succeed.
    #[track_caller]
    pub(crate) fn run(&mut self, sql: impl AsRef<str>) -> Answer {
        let answer = self.query(sql.as_ref());
        assert!(answer.error().is_none(), "{}: {}", sql.as_ref(), answer.error().unwrap());
        answer
    }

    #[track_caller]
    pub(crate) fn value(&mut self, sql: impl AsRef<str>) -> String {
        self.run(sql).column().remove(0)
    }

    /// Runs a statement that must fail.
    #[track_caller]
    pub(crate) fn error(&mut self, sql: impl AsRef<str>) -> ServerError {
        self.query(sql.as_ref()).error().unwrap_or_else(|| panic!("{} succeeded", sql.as_ref()))
    }

    pub(crate) fn prepare(&mut self, sql: &str) -> (Statement, Answer) {
        let answer = self.command(&[&[code::PREPARE], sql.as_bytes()].concat());
        let id = if let Part::Prepared { id, .. } = answer.0[0].0 { id.0 } else { 0 };
        (Statement { id, attributes: self.capabilities.contains(Capabilities::CLIENT_QUERY_ATTRIBUTES) }, answer)
    }

    /// Waits for the peer to close the connection, and returns the error that it sent first, if any.
    pub(crate) fn expect_close(&mut self) -> Option<ServerError> {
        read_until_closed(&mut self.socket).get(4..).and_then(ServerError::parse)
    }

    pub(crate) fn stop_sending(&mut self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }
}

pub(crate) fn read_until_closed(socket: &mut TcpStream) -> Vec<u8> {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut rest = Vec::new();
    if let Err(error) = socket.read_to_end(&mut rest) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the connection stayed open");
    }
    rest
}

/// Builds the commands of a prepared statement whose parameters are all strings.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Statement {
    id: u32,
    attributes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Execution {
    Plain,
    /// Relies on the types that an earlier execution sent.
    WithoutTypes,
    Cursor,
}

impl Statement {
    pub(crate) fn is_prepared(self) -> bool {
        self.id != 0
    }

    pub(crate) fn command(self, code: u8, rest: &[u8]) -> Vec<u8> {
        [&[code], &self.id.to_le_bytes()[..], rest].concat()
    }

    /// A parameter of `None` was sent as long data.
    pub(crate) fn execute(self, how: Execution, parameters: &[Option<&[u8]>]) -> Vec<u8> {
        let mut rest = vec![u8::from(how == Execution::Cursor), 1, 0, 0, 0];
        if !parameters.is_empty() {
            rest.extend(self.attributes.then_some(parameters.len() as u8));
            rest.extend(vec![0; parameters.len().div_ceil(8)]);
            rest.push(u8::from(how != Execution::WithoutTypes));
            if how != Execution::WithoutTypes {
                rest.extend([0xFE, 0, 0][..2 + usize::from(self.attributes)].repeat(parameters.len()));
            }
            for value in parameters.iter().flatten() {
                rest.extend([&[0xFE], &(value.len() as u64).to_le_bytes()[..], value].concat());
            }
        }
        self.command(code::EXECUTE, &rest)
    }
}
