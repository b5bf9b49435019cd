# Each alert has an entry in docs/runbook.md. Give each cluster a job of its own, whose name starts with lanemq.
groups:
  - name: lanemq-nodes
    rules:
      - alert: LaneMQNodeDown
        expr: up{job=~"lanemq.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbook.md#lanemqnodedown
      - alert: LaneMQNodeNotReady
        expr: lanemq_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can take no publish."
          runbook: docs/runbook.md#lanemqnodenotready
      - alert: LaneMQPartitionUnavailable
        expr: sum by (job) (lanemq_partitions{state=~"no_primary|stuck"}) + max by (job) (lanemq_ownerless_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some partitions have no working primary."
          runbook: docs/runbook.md#lanemqpartitionunavailable
      - alert: LaneMQPartitionCorrupt
        expr: lanemq_partitions{state="corrupt"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A partition on {{ $labels.instance }} has stopped at damaged data."
          runbook: docs/runbook.md#lanemqpartitioncorrupt
      - alert: LaneMQStoreFailing
        expr: increase(lanemq_store_write_failures_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Writes of {{ $labels.instance }} keep failing."
          runbook: docs/runbook.md#lanemqstorefailing
      - alert: LaneMQStoreHanging
        expr: lanemq_store_write_running_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A write of {{ $labels.instance }} gets no answer."
          runbook: docs/runbook.md#lanemqstorehanging
      - alert: LaneMQPublishSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(lanemq_publish_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One publish in 100 on {{ $labels.instance }} takes over 500 ms."
          runbook: docs/runbook.md#lanemqpublishslow

  - name: lanemq-limits
    rules:
      - alert: LaneMQPublishesRefused
        expr: |
          sum by (job, instance) (rate(lanemq_refused_total{code="full"}[2m]))
            - sum by (job, instance) (rate(lanemq_shed_total{cause="rate"}[2m])) > 0.001
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses messages for want of room."
          runbook: docs/runbook.md#lanemqpublishesrefused
      - alert: LaneMQRateLimited
        expr: rate(lanemq_shed_total{cause="rate"}[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A user or domain stays past its rate on {{ $labels.instance }}."
          runbook: docs/runbook.md#lanemqratelimited
      - alert: LaneMQQuotaNearlyFull
        expr: |
          sum by (job, scope, name, unit) (lanemq_quota_used)
            / max by (job, scope, name, unit) (lanemq_quota_limit) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.scope }} {{ $labels.name }} has used over 80% of its quota of {{ $labels.unit }}."
          runbook: docs/runbook.md#lanemqquotanearlyfull
      - alert: LaneMQLaneMemoryHigh
        expr: lanemq_lane_memory_bytes / lanemq_lane_memory_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its memory for unconfirmed messages."
          runbook: docs/runbook.md#lanemqlanememoryhigh
      - alert: LaneMQDiskNearlyFull
        expr: lanemq_disk_free_bytes < lanemq_disk_min_free_bytes + 2 * 1024 ^ 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 2 GiB left before it refuses publishes."
          runbook: docs/runbook.md#lanemqdisknearlyfull
      - alert: LaneMQConnectionsHigh
        expr: lanemq_connections / lanemq_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 80% of its connections."
          runbook: docs/runbook.md#lanemqconnectionshigh

  - name: lanemq-messages
    rules:
      - alert: LaneMQGroupBehind
        expr: max by (job, topic, group) (lanemq_group_oldest_seconds{group!="(limited)"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has owed a message for over 5 minutes."
          runbook: docs/runbook.md#lanemqgroupbehind
      - alert: LaneMQGroupWithoutConsumers
        expr: |
          sum by (job, topic, group) (lanemq_group_backlog{group!="(limited)"}) > 0
            and sum by (job, topic, group) (lanemq_group_consumers) == 0
            and sum by (job, topic, group) (rate(lanemq_group_confirmed_total[2m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nobody consumes the backlog of group {{ $labels.group }} of {{ $labels.topic }}."
          runbook: docs/runbook.md#lanemqgroupwithoutconsumers
      - alert: LaneMQAttemptsFailing
        expr: |
          sum by (job, topic, group) (rate(lanemq_group_failed_attempts_total[5m]))
            > sum by (job, topic, group) (rate(lanemq_group_confirmed_total[5m])) / 9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the attempts of group {{ $labels.group }} of {{ $labels.topic }} fail."
          runbook: docs/runbook.md#lanemqattemptsfailing
      - alert: LaneMQLaneHeld
        expr: sum by (job, topic, group) (lanemq_group_held) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A lane of group {{ $labels.group }} of {{ $labels.topic }} waits for an operator."
          runbook: docs/runbook.md#lanemqlaneheld
      - alert: LaneMQDeadMessages
        expr: sum by (job, topic, group) (lanemq_group_dead) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has dead messages."
          runbook: docs/runbook.md#lanemqdeadmessages
      - alert: LaneMQMessagesExpired
        expr: |
          sum by (job, topic) (increase(lanemq_group_expired_total{group!="(limited)"}[15m])) > 0
            or sum by (job, topic) (increase(lanemq_topic_expired_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.topic }} expired before they were handled."
          runbook: docs/runbook.md#lanemqmessagesexpired
      - alert: LaneMQHalvesInDoubt
        expr: sum by (job, topic) (lanemq_topic_in_doubt_halves) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Halves of {{ $labels.topic }} are overdue, and block their lanes."
          runbook: docs/runbook.md#lanemqhalvesindoubt

  - name: lanemq-outbox
    rules:
      - alert: LaneMQOutboxUnreadable
        expr: lanemq_outbox_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its outbox."
          runbook: docs/runbook.md#lanemqoutboxunreadable
      - alert: LaneMQOutboxBehind
        expr: lanemq_outbox_oldest_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The outbox of {{ $labels.instance }} has had a row for over a minute."
          runbook: docs/runbook.md#lanemqoutboxbehind
      - alert: LaneMQOutboxRowsParked
        expr: lanemq_outbox_parked > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The outbox of {{ $labels.instance }} has rows that wait for an operator."
          runbook: docs/runbook.md#lanemqoutboxrowsparked
