# Stretchplane's recording rules and alerts, as a plain Prometheus rule file. The chart fills in the
# job matcher, the list of members and the address of the runbooks.
#
# - Rules aggregate away the pod, so neither a standby nor a takeover shows in an alert.
# - Facts about one operator keep `operator_member`. Facts about the whole group drop it, so a
#   Prometheus that sees every region raises one alert for them, not one for each witness.
# - Alerts do not read the recorded series: other operators record under the same names.
# - Alerts that rest on a probe have `keep_firing_for`, so a link that comes and goes pages once.
groups:
  - name: stretchplane.recording
    rules:
      - record: operator:reconcile_rate:5m
        expr: |
          sum by (operator_member, controller) (rate(controller_runtime_reconcile_total{job="stretchplane"}[5m]))
      - record: operator:reconcile_error_rate:5m
        expr: |
          sum by (operator_member, controller) (rate(controller_runtime_reconcile_errors_total{job="stretchplane"}[5m]))
      - record: operator:reconcile_steady_state_rate:5m
        expr: |
          sum by (operator_member, controller) (rate(operator_controller_reconcile_steady_state_total{job="stretchplane"}[5m]))
      - record: operator:reconcile_p99_seconds:5m
        expr: |
          histogram_quantile(0.99, sum by (operator_member, controller, le) (
            rate(controller_runtime_reconcile_time_seconds_bucket{job="stretchplane"}[5m])
          ))

  - name: stretchplane.raft
    rules:
      # The targets of a dead cluster vanish, so members are remembered for a day. The last line
      # covers a Prometheus that remembers none.
      - alert: OperatorAbsent
        expr: |
          (
            group by (operator_member) (last_over_time(up{job="stretchplane", operator_member=~".*"}[1d]))
            unless
            max by (operator_member) (up{job="stretchplane"}) == 1
          )
          or on () group(absent(up{job="stretchplane"}))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Stretchplane replica of a member is being scraped.
          description: >-
            No replica in {{ or $labels.operator_member "this member" }} answers Prometheus. If none
            is running, the member has no vote and nothing repairs its brokers. Its other alerts
            cannot fire.
          runbook_url: "docs/runbooks.md#operatorabsent"
      # Only an active replica exports `has_leader`, and a member that has only standbys knows no
      # leader either.
      - alert: OperatorRaftNoLeader
        expr: |
          group by (operator_member) (operator_multicluster_raft_state{job="stretchplane"})
          unless
          max by (operator_member) (operator_multicluster_raft_has_leader{job="stretchplane"}) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A member knows no raft leader.
          description: >-
            The operator in {{ or $labels.operator_member "this member" }} is cut off, has no active
            replica, or is in a group that has lost its quorum. Brokers keep running, but no change
            reaches them.
          runbook_url: "docs/runbooks.md#operatorraftnoleader"
      # Upgrading three members in turn can move leadership three times.
      - alert: OperatorRaftLeaderFlapping
        expr: |
          max(increase(operator_multicluster_raft_leader_changes_total{job="stretchplane"}[15m])) >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Raft leadership keeps moving.
          description: >-
            The leader changed about {{ $value | printf "%.0f" }} times in 15 minutes. Every change
            pauses rollouts and scaling.
          runbook_url: "docs/runbooks.md#operatorraftleaderflapping"
      - alert: OperatorRaftPeerUnreachable
        expr: |
          min by (operator_member, peer) (operator_multicluster_raft_peer_reachable{job="stretchplane"}) == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: An operator cannot reach a peer.
          description: >-
            The operator in {{ or $labels.operator_member "this member" }} cannot reach the one in
            {{ $labels.peer }}. One more fault may cost the group its quorum.
          runbook_url: "docs/runbooks.md#operatorraftpeerunreachable"
      - alert: OperatorRaftMessagesDropped
        expr: |
          sum by (operator_member, peer) (rate(operator_multicluster_raft_messages_dropped_total{job="stretchplane"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Raft messages to a peer are being dropped.
          description: >-
            The send queue from {{ or $labels.operator_member "this member" }} to {{ $labels.peer }}
            keeps overflowing, and loses {{ $value | humanize }} messages a second.
          runbook_url: "docs/runbooks.md#operatorraftmessagesdropped"
      # The log grows only when something changes, so a few entries are a long way.
      - alert: OperatorRaftFollowerLagging
        expr: |
          max by (peer) (operator_multicluster_raft_follower_match_lag_entries{job="stretchplane"}) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A follower is behind the raft log.
          description: >-
            Member {{ $labels.peer }} is {{ $value | humanize }} entries behind the leader, so it
            acts on old decisions.
          runbook_url: "docs/runbooks.md#operatorraftfollowerlagging"
      - alert: OperatorCertificateExpiring
        expr: |
          min by (operator_member) (operator_multicluster_raft_certificate_expiry_timestamp_seconds{job="stretchplane"}) - time() < 14 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A member's certificate expires within 14 days.
          description: >-
            The certificate of {{ or $labels.operator_member "this member" }} has
            {{ $value | humanizeDuration }} left. Once it has expired, the other members refuse this
            one.
          runbook_url: "docs/runbooks.md#operatorcertificateexpiring"

  - name: stretchplane.reconcile
    rules:
      - alert: OperatorReconcileErrors
        expr: |
          sum by (operator_member, controller) (rate(controller_runtime_reconcile_errors_total{job="stretchplane"}[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A controller's passes are failing.
          description: >-
            The {{ $labels.controller }} controller in
            {{ or $labels.operator_member "this member" }} fails {{ $value | humanize }} passes a
            second.
          runbook_url: "docs/runbooks.md#operatorreconcileerrors"
      # One object in back-off fails too seldom to move the error rate.
      - alert: OperatorReconcileFailing
        expr: |
          max by (operator_member, controller) (operator_controller_failing_objects{job="stretchplane"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An object has been failing to reconcile.
          description: >-
            For 15 minutes the {{ $labels.controller }} controller in
            {{ or $labels.operator_member "this member" }} has had objects whose last pass failed,
            now {{ $value | humanize }}.
          runbook_url: "docs/runbooks.md#operatorreconcilefailing"
      # Each object is owed one pass in 60 s. Steady passes are not subtracted, because a pass that
      # triggers the next by its own write counts as steady.
      - alert: OperatorReconcileRunaway
        expr: |
          sum by (operator_member, controller) (rate(controller_runtime_reconcile_total{job="stretchplane"}[5m]))
          > 5 + max by (operator_member, controller) (operator_controller_objects{job="stretchplane"}) / 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A controller is spinning.
          description: >-
            The {{ $labels.controller }} controller in
            {{ or $labels.operator_member "this member" }} makes {{ $value | humanize }} passes a
            second, far more than its objects need. That loads the API server.
          runbook_url: "docs/runbooks.md#operatorreconcilerunaway"
      # A standby or a former leader exports no `objects`. A rate of 0 means nothing until the
      # controller has been watched for longer than its period.
      - alert: OperatorReconcileStalled
        expr: |
          max by (operator_member, controller) (operator_controller_objects{job="stretchplane"}) > 0
          and
          max by (operator_member, controller) (operator_controller_objects{job="stretchplane"} offset 2m) > 0
          and
          sum by (operator_member, controller) (rate(controller_runtime_reconcile_total{job="stretchplane"}[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A controller has stopped making passes.
          description: >-
            The {{ $labels.controller }} controller in
            {{ or $labels.operator_member "this member" }} manages {{ $value | humanize }} objects
            and has stopped finishing passes.
          runbook_url: "docs/runbooks.md#operatorreconcilestalled"
      - alert: OperatorWorkerPoolSaturated
        expr: |
          max by (operator_member, controller) (
            controller_runtime_active_workers{job="stretchplane"}
            >= controller_runtime_max_concurrent_reconciles{job="stretchplane"}
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: All of a controller's workers are busy.
          description: >-
            The {{ $labels.controller }} controller in
            {{ or $labels.operator_member "this member" }} has had no free worker for 10 minutes, so
            changes wait in its queue.
          runbook_url: "docs/runbooks.md#operatorworkerpoolsaturated"

  - name: stretchplane.stretchcluster
    rules:
      - alert: StretchClusterMemberUnreachable
        expr: |
          min by (stretchcluster_namespace, stretchcluster, member) (
            operator_stretchcluster_member_reachable{job="stretchplane"}
          ) == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: The leader does not see a member of a StretchCluster.
          description: >-
            Member {{ $labels.member }} of
            {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} sends no reports, or
            cannot reach its own API server. Its brokers count as down, and work that needs it
            waits.
          runbook_url: "docs/runbooks.md#stretchclustermemberunreachable"
      - alert: StretchClusterBrokerCountSkew
        expr: |
          max by (stretchcluster_namespace, stretchcluster, member) (
            operator_stretchcluster_brokers{job="stretchplane"}
            - operator_stretchcluster_brokers_ready{job="stretchplane"}
          ) > 0
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A member is short of brokers.
          description: >-
            StretchCluster {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} has
            {{ $value | humanize }} fewer ready brokers in {{ $labels.member }} than its spec asks
            for.
          runbook_url: "docs/runbooks.md#stretchclusterbrokercountskew"
      - alert: StretchClusterSpecDrift
        expr: |
          max by (stretchcluster_namespace, stretchcluster, member) (
            operator_stretchcluster_spec_drift{job="stretchplane"}
          ) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The copies of a StretchCluster disagree.
          description: >-
            The copy of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} in
            {{ $labels.member }} differs from the accepted spec. No new spec is accepted until all
            authored copies agree.
          runbook_url: "docs/runbooks.md#stretchclusterspecdrift"
      - alert: StretchClusterReplicationUnhealthy
        expr: |
          min by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_replication_health{job="stretchplane"}
          ) == 0
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster's engine is unhealthy.
          description: >-
            The engine of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} does
            not answer, has a broker down, or has raised an alarm. Its clients may be failing.
          runbook_url: "docs/runbooks.md#stretchclusterreplicationunhealthy"
      - alert: StretchClusterNotFaultTolerant
        expr: |
          min by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_fault_tolerant{job="stretchplane"}
          ) == 0
        for: 30m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster would not survive losing a member.
          description: >-
            Losing one member could cost
            {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} the quorum of its
            engine or of the operators. Its FaultTolerant condition names which.
          runbook_url: "docs/runbooks.md#stretchclusternotfaulttolerant"
      - alert: StretchClusterStalled
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_stalled{job="stretchplane"}
          ) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster needs a person.
          description: >-
            The operator cannot go on with
            {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }}. The message of its
            Stalled condition says what to do.
          runbook_url: "docs/runbooks.md#stretchclusterstalled"
      - alert: StretchClusterBackupFailing
        expr: |
          min by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_backed_up{job="stretchplane"}
          ) == 0
        for: 15m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster's backups are failing.
          description: >-
            What is written to {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }}
            now may not be restorable. The message of its BackedUp condition names the cause.
          runbook_url: "docs/runbooks.md#stretchclusterbackupfailing"
      - alert: StretchClusterBackupTooOld
        expr: |
          time() - max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_backup_snapshot_due_timestamp_seconds{job="stretchplane"}
          ) > 1800
          or
          max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_backed_up{job="stretchplane"}
            unless operator_stretchcluster_backup_last_snapshot_timestamp_seconds{job="stretchplane"}
          )
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: A StretchCluster has no recent snapshot.
          description: >-
            The snapshot of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} is
            an hour overdue, or there has never been one.
          runbook_url: "docs/runbooks.md#stretchclusterbackuptooold"
      - alert: StretchClusterBackupUnverified
        expr: |
          time() - max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_backup_trial_due_timestamp_seconds{job="stretchplane"}
          ) > 3 * 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster's backups have not been shown to restore.
          description: >-
            No verification of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }}
            has passed, though one was due over three hours ago.
          runbook_url: "docs/runbooks.md#stretchclusterbackupunverified"

  - name: stretchplane.engine
    rules:
      - alert: StretchClusterDatabaseNearQuota
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_database_size_bytes{job="stretchplane"}
            / operator_stretchcluster_database_quota_bytes{job="stretchplane"}
          ) > 0.8
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A StretchCluster's database is nearly full.
          description: >-
            The database of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} is at
            {{ $value | humanizePercentage }} of its quota. At the quota, it refuses writes.
          runbook_url: "docs/runbooks.md#stretchclusterdatabasenearquota"
      - alert: StretchClusterEngineAlarm
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_engine_alarm{job="stretchplane"}
          ) == 1
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A StretchCluster's engine has raised an alarm.
          description: >-
            The engine of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} is
            full or corrupt, and refuses writes. Its Degraded condition names the alarm.
          runbook_url: "docs/runbooks.md#stretchclusterenginealarm"
      # The next two read the brokers' own metrics, and so need `monitoring.brokersEnabled`.
      - alert: StretchClusterSlowDisk
        expr: |
          max by (stretchcluster_namespace, stretchcluster, member) (
            histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="stretchplane-brokers"}[5m])) > 0.1
            or
            histogram_quantile(0.99, rate(etcd_disk_backend_commit_duration_seconds_bucket{job="stretchplane-brokers"}[5m])) > 0.25
          )
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A broker's disk is slow.
          description: >-
            For a broker of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} in
            {{ $labels.member }}, one write to disk in a hundred takes over
            {{ $value | humanizeDuration }}. That slows clients, and can cause elections.
          runbook_url: "docs/runbooks.md#stretchclusterslowdisk"
      # A rollout moves leadership once, and once more if there is a preferred leader.
      - alert: StretchClusterEngineLeaderFlapping
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            increase(etcd_server_leader_changes_seen_total{job="stretchplane-brokers"}[15m])
          ) >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The leadership of a StretchCluster's engine keeps moving.
          description: >-
            The leader of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} changed
            about {{ $value | printf "%.0f" }} times in 15 minutes. Writes stop during each election.
          runbook_url: "docs/runbooks.md#stretchclusterengineleaderflapping"
      - alert: StretchClusterCertificateExpiring
        expr: |
          min by (operator_member, stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_certificate_expiry_timestamp_seconds{job="stretchplane"}
          ) - time() < 14 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A certificate of a StretchCluster expires within 14 days.
          description: >-
            A certificate of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} in
            {{ or $labels.operator_member "this member" }} has {{ $value | humanizeDuration }} left,
            and has not been renewed. Its holder is refused once it has expired.
          runbook_url: "docs/runbooks.md#stretchclustercertificateexpiring"
      - alert: StretchClusterNoPrimary
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_primary_present{job="stretchplane"}
          ) == 0
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A PostgreSQL has no primary.
          description: >-
            {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} takes no writes.
            Its Available condition names the broker that a failover needs.
          runbook_url: "docs/runbooks.md#stretchclusternoprimary"
      - alert: StretchClusterCommitsBlocked
        expr: |
          min by (stretchcluster_namespace, stretchcluster) (
            operator_stretchcluster_primary_blocked{job="stretchplane"}
          ) == 1
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A PostgreSQL's primary cannot commit.
          description: >-
            The primary of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} has
            too few standbys in other members, and lets no client in.
          runbook_url: "docs/runbooks.md#stretchclustercommitsblocked"
      # The last three read the brokers' own metrics too.
      - alert: StretchClusterReplicaLagging
        expr: |
          max by (stretchcluster_namespace, stretchcluster, standby) (
            stretchplane_postgres_standby_lag_bytes{job="stretchplane-brokers"}
          ) > 64 * 2^20
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A standby is far behind its primary.
          description: >-
            {{ $labels.standby }} of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }}
            has {{ $value | humanize1024 }}B of WAL to replay, and would do that before it took over.
          runbook_url: "docs/runbooks.md#stretchclusterreplicalagging"
      - alert: StretchClusterWraparoundNear
        expr: |
          max by (stretchcluster_namespace, stretchcluster) (
            stretchplane_postgres_oldest_transaction_age{job="stretchplane-brokers"}
          ) > 1e9
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A PostgreSQL is running out of transaction ids.
          description: >-
            {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} has rows that are
            {{ $value | humanize }} transactions old and not frozen. At 2.1 billion it refuses writes.
          runbook_url: "docs/runbooks.md#stretchclusterwraparoundnear"
      # Of etcd's and Redpanda's volumes only the kubelet tells. `up^0` is 1 for each broker, up or down.
      - alert: StretchClusterVolumeFilling
        expr: |
          min by (stretchcluster_namespace, stretchcluster, member) (
            stretchplane_postgres_volume_free_bytes{job="stretchplane-brokers"}
              / stretchplane_postgres_volume_bytes{job="stretchplane-brokers"}
            or
            label_replace(up{job="stretchplane-brokers"}^0, "persistentvolumeclaim", "data-$1", "pod", "(.+)")
              * on (namespace, persistentvolumeclaim) group_left ()
            min by (namespace, persistentvolumeclaim) (
              kubelet_volume_stats_available_bytes / kubelet_volume_stats_capacity_bytes
            )
          ) < 0.15
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A broker's volume is nearly full.
          description: >-
            A broker of {{ $labels.stretchcluster_namespace }}/{{ $labels.stretchcluster }} in
            {{ $labels.member }} has {{ $value | humanizePercentage }} of its volume left, and stops when that is used.
          runbook_url: "docs/runbooks.md#stretchclustervolumefilling"
