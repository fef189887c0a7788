//! The labels, annotations and finalizer by which we know our own objects.

/// The StretchCluster that an object belongs to. We watch nothing that lacks this label.
pub const CLUSTER: &str = "stretchplane.dev/cluster";
pub const MEMBER: &str = "stretchplane.dev/member";
pub const POOL: &str = "stretchplane.dev/pool";
/// On a broker's pod: the digest of the template that it was made from.
pub const TEMPLATE: &str = "stretchplane.dev/template";
/// On a broker's pod: `true` while clients may be sent to it.
pub const SERVING: &str = "stretchplane.dev/serving";
/// On a broker's pod, in an engine with a primary: `true` while it is a standby.
pub const STANDBY: &str = "stretchplane.dev/standby";
/// On a broker's pod, beside an external Service: `true` while it has a quorum and answers.
pub const ANSWERING: &str = "stretchplane.dev/answering";
/// On a client's Secret: the client's name.
pub const CLIENT: &str = "stretchplane.dev/client";
/// On an agent's pod: `archive`, `verify`, `seed` or `job`.
pub const AGENT: &str = "stretchplane.dev/agent";
/// On an agent's pod: the digest of its order.
pub const ORDER: &str = "stretchplane.dev/order";
/// On a StretchCluster: `true` if we made it and nobody has applied it since.
pub const MIRROR: &str = "stretchplane.dev/mirror";

/// The value of `endpointslice.kubernetes.io/managed-by` on the slices that we write.
pub const SLICE_MANAGER: &str = "stretchplane.dev";
pub const SLICE_MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// Annotation: the StretchCluster for which we wrote this very object. Other controllers copy
/// labels onto objects of their own, so a label alone does not make an object ours.
pub const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
pub const OWNER: &str = "stretchplane.dev/owner";
/// Annotation: the namespace in which we wrote the object, which a restore elsewhere leaves as it is.
pub const HOME: &str = "stretchplane.dev/namespace";
/// Annotation on a client's Secret in another namespace: that of its StretchCluster.
pub const OWNER_NAMESPACE: &str = "stretchplane.dev/owner-namespace";
/// Annotation: the revision of the record from which the object was written.
pub const REVISION: &str = "stretchplane.dev/revision";
/// Annotation: the digest of what we wrote, which shows that a field has since been dropped.
pub const DIGEST: &str = "stretchplane.dev/digest";
/// Annotation: the keys of the annotations that the spec asked for, so that one can be taken off.
pub const ASKED_ANNOTATIONS: &str = "stretchplane.dev/annotations";
/// Annotation on a broker's pod: which CAs it was started with, once they have ever been replaced.
pub const TRUST: &str = "stretchplane.dev/trust";
/// Annotation on a broker's pod: the last revocation of a client's rights before it was made.
pub const REVOCATION: &str = "stretchplane.dev/revocation";
/// Annotation on a StretchCluster that is being deleted: its UID, once the API server has said that
/// it was deleted by itself, and not along with its namespace or its CRD.
pub const DELETION_REQUESTED: &str = "stretchplane.dev/deletion-requested";

/// Annotation on a Namespace: those whose StretchClusters may put clients' Secrets in it.
pub const SECRETS_FROM: &str = "stretchplane.dev/secrets-from";
/// On a Namespace: `true` if authors in other members are trusted with pods as local ones are.
pub const TRUST_MEMBERS: &str = "stretchplane.dev/trust-members";

/// Annotations by which OpenShift gives a namespace the only ids that its pods may use.
pub const USER_RANGE: &str = "openshift.io/sa.scc.uid-range";
pub const GROUP_RANGE: &str = "openshift.io/sa.scc.supplemental-groups";

/// What `kubectl rollout restart` puts on a StatefulSet's template.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const FINALIZER: &str = "stretchplane.dev/teardown";
pub const FIELD_MANAGER: &str = "stretchplane";

/// Whether an entry of an object's `managedFields` is for a write of ours.
pub fn is_our_write(entry: &serde_json::Value) -> bool {
    entry["manager"] == FIELD_MANAGER
}

/// On a mirror: the keys of the labels that it has from the author's copy.
pub const COPIED_LABELS: &str = "stretchplane.dev/labels";

/// Whether some tool claims an object by that label. It would prune a mirror that had it.
pub fn is_a_claim(key: &str) -> bool {
    const DOMAINS: [&str; 14] = [
        "applyset.kubernetes.io",
        "argoproj.io",
        "cattle.io",
        "config.k8s.io",
        "configmanagement.gke.io",
        "configsync.gke.io",
        "fluxcd.io",
        "helm.sh",
        "k14s.io",
        "kluctl.io",
        "pulumi.com",
        "stretchplane.dev",
        "tanka.dev",
        "velero.io",
    ];
    let is_in = |domain: &str| {
        DOMAINS.iter().any(|it| {
            domain
                .strip_suffix(it)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    };
    matches!(
        key,
        "app.kubernetes.io/instance" | "app.kubernetes.io/managed-by"
    ) || key.split_once('/').is_some_and(|(domain, _)| is_in(domain))
}
