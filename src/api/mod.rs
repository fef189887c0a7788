//! The custom resources: what users write, what they read back, and what the API server refuses.

#![expect(
    clippy::duplicated_attributes,
    reason = "Clippy takes the fields of one `printcolumn` for repeats of another's"
)]

mod backup;
mod clients;
mod condition;
mod consent;
mod crds;
mod engine;
mod external;
mod jobs;
pub mod labels;
mod moment;
mod node_pool;
mod numbering;
mod orders;
mod pod_template;
mod privileges;
mod quantity;
mod raw_spec;
mod request;
mod schedule;
mod schema;
mod spec;
mod status;
mod store;

pub use backup::{Backup, Goal, Policy, Source};
pub use clients::{Access, Account, Accounts, Client, Grant};
pub use condition::{ConditionType, Reason, Verdict};
pub use consent::{Consents, NamespaceConsent};
pub use crds::{crds, crds_yaml};
pub use engine::{EngineKind, Feature};
pub use external::ExternalService;
pub use jobs::{Directory, JobOrder, JobResult, Lineage, PrefixOrder, PrefixResult, Task, Volume};
pub use moment::moment;
pub use node_pool::{
    Action, BrokerTemplate, NodePool, NodePoolSpec, NodePoolStatus, Outcome, Permit, PoolBroker,
    Problem, StepOrder, StepStatus,
};
pub use numbering::{Numbering, lsn};
pub use orders::{ArchiveOrder, Point, RestoreSource, SeedOrder, Seeded, SeededLog, Timeline};
pub use pod_template::PodTemplate;
pub use quantity::{Quantity, Resources};
pub use raw_spec::{Difference, Digest, RawSpec};
pub use request::{
    BrokerName, ClusterCommand, ClusterName, Command, Form, OperatorQuery, OperatorRequest,
    OperatorRequestSpec, OperatorRequestStatus, RequestPhase, Rotate, Way,
};
pub use spec::{
    DeletionPolicy, NetworkMode, Pool, SecretKey, Settings, Shape, Spec, Storage, StretchCluster,
};
pub use status::{BackupStatus, BrokerStatus, DatabaseStatus, MemberStatus, Status};
pub use store::{Location, Provider, Store};
