/// The `conn_tag` of the core's own statements.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Tag {
    Reserve,
    Claim,
    Release,
    Extend,
    Expire,
    Replenish,
    Events,
    Prune,
    Stock,
    Import,
    Read,
    Audit,
    Connect,
    Migrate,
    Rollout,
}

impl Tag {
    pub(super) fn comment(self) -> &'static str {
        match self {
            Self::Reserve => "/* conn_tag:inventory_reserve */ ",
            Self::Claim => "/* conn_tag:inventory_claim */ ",
            Self::Release => "/* conn_tag:inventory_release */ ",
            Self::Extend => "/* conn_tag:inventory_extend */ ",
            Self::Expire => "/* conn_tag:inventory_expire */ ",
            Self::Replenish => "/* conn_tag:inventory_replenish */ ",
            Self::Events => "/* conn_tag:inventory_events */ ",
            Self::Prune => "/* conn_tag:inventory_prune */ ",
            Self::Stock => "/* conn_tag:inventory_stock */ ",
            Self::Import => "/* conn_tag:inventory_import */ ",
            Self::Read => "/* conn_tag:inventory_read */ ",
            Self::Audit => "/* conn_tag:inventory_audit */ ",
            Self::Connect => "/* conn_tag:inventory_connect */ ",
            Self::Migrate => "/* conn_tag:inventory_migrate */ ",
            Self::Rollout => "/* conn_tag:inventory_rollout */ ",
        }
    }
}
