# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: "LaneMQNodeDown: a restart, and another job, are no matter"
    interval: 1m
    input_series:
      - {series: 'up{job="lanemq", instance="a"}', values: "1 0x10"}
      - {series: 'up{job="lanemq", instance="b"}', values: "1 1 1 1 0 1x10"}
      - {series: 'up{job="other", instance="c"}', values: "0x10"}
    alert_rule_test:
      - {alertname: LaneMQNodeDown, eval_time: 2m, exp_alerts: []}
      - alertname: LaneMQNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer scrapes.", runbook: "docs/runbook.md#lanemqnodedown"}
  - name: "LaneMQNodeNotReady: a failover is no matter"
    interval: 1m
    input_series:
      - {series: 'lanemq_ready{job="lanemq", instance="a"}', values: "1 0x10"}
      - {series: 'lanemq_ready{job="lanemq", instance="b"}', values: "1 1 1 1 0 1x10"}
    alert_rule_test:
      - {alertname: LaneMQNodeNotReady, eval_time: 2m, exp_alerts: []}
      - alertname: LaneMQNodeNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "a can take no publish.", runbook: "docs/runbook.md#lanemqnodenotready"}
  - name: "LaneMQPartitionUnavailable: an owner that cannot load its partition"
    interval: 1m
    input_series:
      - {series: 'lanemq_partitions{job="lanemq", instance="a", state="no_primary"}', values: "0 1x10"}
      - {series: 'lanemq_partitions{job="lanemq", instance="a", state="serving"}', values: "5x10"}
      - {series: 'lanemq_ownerless_partitions{job="lanemq", instance="a"}', values: "0x10"}
    alert_rule_test:
      - {alertname: LaneMQPartitionUnavailable, eval_time: 2m, exp_alerts: []}
      - alertname: LaneMQPartitionUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: lanemq, severity: critical}
            exp_annotations: {summary: "Some partitions have no working primary.", runbook: "docs/runbook.md#lanemqpartitionunavailable"}
  - name: "LaneMQPartitionUnavailable: a partition with no owner"
    interval: 1m
    input_series:
      - {series: 'lanemq_partitions{job="lanemq", instance="a", state="no_primary"}', values: "0x10"}
      - {series: 'lanemq_ownerless_partitions{job="lanemq", instance="a"}', values: "0 1x10"}
    alert_rule_test:
      - {alertname: LaneMQPartitionUnavailable, eval_time: 2m, exp_alerts: []}
      - alertname: LaneMQPartitionUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: lanemq, severity: critical}
            exp_annotations: {summary: "Some partitions have no working primary.", runbook: "docs/runbook.md#lanemqpartitionunavailable"}
  - name: "LaneMQPartitionCorrupt: at once"
    interval: 1m
    input_series:
      - {series: 'lanemq_partitions{job="lanemq", instance="a", state="corrupt"}', values: "0 0 1"}
      - {series: 'lanemq_partitions{job="lanemq", instance="a", state="serving"}', values: "5x2"}
    alert_rule_test:
      - {alertname: LaneMQPartitionCorrupt, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQPartitionCorrupt
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, state: corrupt, severity: critical}
            exp_annotations: {summary: "A partition on a has stopped at damaged data.", runbook: "docs/runbook.md#lanemqpartitioncorrupt"}
  - name: "LaneMQStoreFailing: one failure is no matter"
    interval: 1m
    input_series:
      - {series: 'lanemq_store_write_failures_total{job="lanemq", instance="a"}', values: "0+3x10"}
      - {series: 'lanemq_store_write_failures_total{job="lanemq", instance="b"}', values: "0 0 0 1x10"}
    alert_rule_test:
      - {alertname: LaneMQStoreFailing, eval_time: 3m, exp_alerts: []}
      - alertname: LaneMQStoreFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "Writes of a keep failing.", runbook: "docs/runbook.md#lanemqstorefailing"}
  - name: "LaneMQStoreHanging: a slow write is no matter"
    interval: 1m
    input_series:
      - {series: 'lanemq_store_write_running_seconds{job="lanemq", instance="a"}', values: "0+60x10"}
      - {series: 'lanemq_store_write_running_seconds{job="lanemq", instance="b"}', values: "2x10"}
    alert_rule_test:
      - {alertname: LaneMQStoreHanging, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQStoreHanging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "A write of a gets no answer.", runbook: "docs/runbook.md#lanemqstorehanging"}
  - name: "LaneMQPublishSlow: one in 20 is slow, and not one in 200"
    interval: 1m
    input_series:
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="a", le="0.25"}', values: "0+950x30"}
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="a", le="1"}', values: "0+1000x30"}
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="a", le="+Inf"}', values: "0+1000x30"}
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="b", le="0.25"}', values: "0+995x30"}
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="b", le="1"}', values: "0+1000x30"}
      - {series: 'lanemq_publish_seconds_bucket{job="lanemq", instance="b", le="+Inf"}', values: "0+1000x30"}
    alert_rule_test:
      - {alertname: LaneMQPublishSlow, eval_time: 9m, exp_alerts: []}
      - alertname: LaneMQPublishSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: warning}
            exp_annotations: {summary: "One publish in 100 on a takes over 500 ms.", runbook: "docs/runbook.md#lanemqpublishslow"}
  - name: "LaneMQPublishesRefused: not for a rate"
    interval: 1m
    input_series:
      - {series: 'lanemq_refused_total{job="lanemq", instance="a", code="full"}', values: "0+60x20"}
      - {series: 'lanemq_shed_total{job="lanemq", instance="a", cause="rate"}', values: "0x20"}
      - {series: 'lanemq_refused_total{job="lanemq", instance="b", code="full"}', values: "0+60x20"}
      - {series: 'lanemq_shed_total{job="lanemq", instance="b", cause="rate"}', values: "0+60x20"}
      - {series: 'lanemq_refused_total{job="lanemq", instance="b", code="invalid"}', values: "0+60x20"}
    alert_rule_test:
      - {alertname: LaneMQPublishesRefused, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQPublishesRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "a refuses messages for want of room.", runbook: "docs/runbook.md#lanemqpublishesrefused"}
  - name: "LaneMQRateLimited: not for a burst"
    interval: 1m
    input_series:
      - {series: 'lanemq_shed_total{job="lanemq", instance="a", cause="rate"}', values: "0+60x30"}
      - {series: 'lanemq_shed_total{job="lanemq", instance="b", cause="rate"}', values: "0x15 500x15"}
    alert_rule_test:
      - {alertname: LaneMQRateLimited, eval_time: 14m, exp_alerts: []}
      - alertname: LaneMQRateLimited
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, cause: rate, severity: warning}
            exp_annotations: {summary: "A user or domain stays past its rate on a.", runbook: "docs/runbook.md#lanemqratelimited"}
  - name: "LaneMQQuotaNearlyFull: the nodes share one limit"
    interval: 1m
    input_series:
      - {series: 'lanemq_quota_used{job="lanemq", instance="a", scope="domain", name="shop", unit="bytes"}', values: "45x10"}
      - {series: 'lanemq_quota_limit{job="lanemq", instance="a", scope="domain", name="shop", unit="bytes"}', values: "100x10"}
      - {series: 'lanemq_quota_used{job="lanemq", instance="b", scope="domain", name="shop", unit="bytes"}', values: "45x10"}
      - {series: 'lanemq_quota_limit{job="lanemq", instance="b", scope="domain", name="shop", unit="bytes"}', values: "100x10"}
      - {series: 'lanemq_quota_used{job="lanemq", instance="a", scope="domain", name="lab", unit="bytes"}', values: "35x10"}
      - {series: 'lanemq_quota_limit{job="lanemq", instance="a", scope="domain", name="lab", unit="bytes"}', values: "100x10"}
      - {series: 'lanemq_quota_used{job="lanemq", instance="b", scope="domain", name="lab", unit="bytes"}', values: "35x10"}
      - {series: 'lanemq_quota_limit{job="lanemq", instance="b", scope="domain", name="lab", unit="bytes"}', values: "100x10"}
    alert_rule_test:
      - {alertname: LaneMQQuotaNearlyFull, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQQuotaNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, scope: domain, name: shop, unit: bytes, severity: warning}
            exp_annotations: {summary: "The domain shop has used over 80% of its quota of bytes.", runbook: "docs/runbook.md#lanemqquotanearlyfull"}
  - name: "LaneMQLaneMemoryHigh: past 80%"
    interval: 1m
    input_series:
      - {series: 'lanemq_lane_memory_bytes{job="lanemq", instance="a"}', values: "81x10"}
      - {series: 'lanemq_lane_memory_bytes{job="lanemq", instance="b"}', values: "79x10"}
      - {series: 'lanemq_lane_memory_limit_bytes{job="lanemq", instance="a"}', values: "100x10"}
      - {series: 'lanemq_lane_memory_limit_bytes{job="lanemq", instance="b"}', values: "100x10"}
    alert_rule_test:
      - {alertname: LaneMQLaneMemoryHigh, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQLaneMemoryHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: warning}
            exp_annotations: {summary: "a has used over 80% of its memory for unconfirmed messages.", runbook: "docs/runbook.md#lanemqlanememoryhigh"}
  - name: "LaneMQDiskNearlyFull: above the reserve"
    interval: 1m
    input_series:
      - {series: 'lanemq_disk_free_bytes{job="lanemq", instance="a"}', values: "3000000000x10"}
      - {series: 'lanemq_disk_free_bytes{job="lanemq", instance="b"}', values: "4000000000x10"}
      - {series: 'lanemq_disk_min_free_bytes{job="lanemq", instance="a"}', values: "1000000000x10"}
      - {series: 'lanemq_disk_min_free_bytes{job="lanemq", instance="b"}', values: "1000000000x10"}
    alert_rule_test:
      - {alertname: LaneMQDiskNearlyFull, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQDiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: warning}
            exp_annotations: {summary: "a has under 2 GiB left before it refuses publishes.", runbook: "docs/runbook.md#lanemqdisknearlyfull"}
  - name: "LaneMQConnectionsHigh: past 80%"
    interval: 1m
    input_series:
      - {series: 'lanemq_connections{job="lanemq", instance="a"}', values: "81x10"}
      - {series: 'lanemq_connections{job="lanemq", instance="b"}', values: "79x10"}
      - {series: 'lanemq_connections_limit{job="lanemq", instance="a"}', values: "100x10"}
      - {series: 'lanemq_connections_limit{job="lanemq", instance="b"}', values: "100x10"}
    alert_rule_test:
      - {alertname: LaneMQConnectionsHigh, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQConnectionsHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: warning}
            exp_annotations: {summary: "a has over 80% of its connections.", runbook: "docs/runbook.md#lanemqconnectionshigh"}
  - name: "LaneMQGroupBehind: the oldest of any node, and no offline device"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_oldest_seconds{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0+60x20"}
      - {series: 'lanemq_group_oldest_seconds{job="lanemq", instance="b", topic="orders", group="billing"}', values: "1x20"}
      - {series: 'lanemq_group_oldest_seconds{job="lanemq", instance="a", topic="orders", group="audit"}', values: "200x20"}
      - {series: 'lanemq_group_oldest_seconds{job="lanemq", instance="b", topic="orders", group="audit"}', values: "200x20"}
      - {series: 'lanemq_group_oldest_seconds{job="lanemq", instance="a", topic="orders", group="(limited)"}', values: "9000x20"}
    alert_rule_test:
      - {alertname: LaneMQGroupBehind, eval_time: 10m, exp_alerts: []}
      - alertname: LaneMQGroupBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, group: billing, severity: warning}
            exp_annotations: {summary: "Group billing of orders has owed a message for over 5 minutes.", runbook: "docs/runbook.md#lanemqgroupbehind"}
  - name: "LaneMQGroupWithoutConsumers: not one that is idle, has a consumer or pulls over HTTP"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_backlog{job="lanemq", instance="a", topic="orders", group="billing"}', values: "5x10"}
      - {series: 'lanemq_group_consumers{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0x10"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="billing"}', values: "7x10"}
      - {series: 'lanemq_group_backlog{job="lanemq", instance="a", topic="orders", group="idle"}', values: "0x10"}
      - {series: 'lanemq_group_consumers{job="lanemq", instance="a", topic="orders", group="idle"}', values: "0x10"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="idle"}', values: "7x10"}
      - {series: 'lanemq_group_backlog{job="lanemq", instance="a", topic="orders", group="slow"}', values: "5x10"}
      - {series: 'lanemq_group_consumers{job="lanemq", instance="a", topic="orders", group="slow"}', values: "1x10"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="slow"}', values: "7x10"}
      - {series: 'lanemq_group_backlog{job="lanemq", instance="a", topic="orders", group="pulls"}', values: "5x10"}
      - {series: 'lanemq_group_consumers{job="lanemq", instance="a", topic="orders", group="pulls"}', values: "0x10"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="pulls"}', values: "0+9x10"}
    alert_rule_test:
      - {alertname: LaneMQGroupWithoutConsumers, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQGroupWithoutConsumers
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, group: billing, severity: warning}
            exp_annotations: {summary: "Nobody consumes the backlog of group billing of orders.", runbook: "docs/runbook.md#lanemqgroupwithoutconsumers"}
  - name: "LaneMQAttemptsFailing: 11% and not 9%"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_failed_attempts_total{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0+11x20"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0+89x20"}
      - {series: 'lanemq_group_failed_attempts_total{job="lanemq", instance="a", topic="orders", group="audit"}', values: "0+9x20"}
      - {series: 'lanemq_group_confirmed_total{job="lanemq", instance="a", topic="orders", group="audit"}', values: "0+91x20"}
    alert_rule_test:
      - {alertname: LaneMQAttemptsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: LaneMQAttemptsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, group: billing, severity: warning}
            exp_annotations: {summary: "Over 10% of the attempts of group billing of orders fail.", runbook: "docs/runbook.md#lanemqattemptsfailing"}
  - name: "LaneMQLaneHeld: on any node"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_held{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0 1x5"}
      - {series: 'lanemq_group_held{job="lanemq", instance="b", topic="orders", group="billing"}', values: "0x5"}
      - {series: 'lanemq_group_held{job="lanemq", instance="a", topic="orders", group="audit"}', values: "0x5"}
    alert_rule_test:
      - {alertname: LaneMQLaneHeld, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQLaneHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, group: billing, severity: critical}
            exp_annotations: {summary: "A lane of group billing of orders waits for an operator.", runbook: "docs/runbook.md#lanemqlaneheld"}
  - name: "LaneMQDeadMessages: on any node"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_dead{job="lanemq", instance="a", topic="orders", group="billing"}', values: "0 1x5"}
      - {series: 'lanemq_group_dead{job="lanemq", instance="b", topic="orders", group="billing"}', values: "0x5"}
      - {series: 'lanemq_group_dead{job="lanemq", instance="a", topic="orders", group="audit"}', values: "0x5"}
    alert_rule_test:
      - {alertname: LaneMQDeadMessages, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQDeadMessages
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, group: billing, severity: warning}
            exp_annotations: {summary: "Group billing of orders has dead messages.", runbook: "docs/runbook.md#lanemqdeadmessages"}
  - name: "LaneMQMessagesExpired: in a group, but not that of a device"
    interval: 1m
    input_series:
      - {series: 'lanemq_group_expired_total{job="lanemq", instance="a", topic="orders", group="billing"}', values: "4 4 5"}
      - {series: 'lanemq_group_expired_total{job="lanemq", instance="a", topic="orders", group="(limited)"}', values: "0+9x2"}
    alert_rule_test:
      - {alertname: LaneMQMessagesExpired, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQMessagesExpired
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, severity: warning}
            exp_annotations: {summary: "Messages of orders expired before they were handled.", runbook: "docs/runbook.md#lanemqmessagesexpired"}
  - name: "LaneMQMessagesExpired: with no group"
    interval: 1m
    input_series:
      - {series: 'lanemq_topic_expired_total{job="lanemq", instance="a", topic="orders"}', values: "4 4 5"}
    alert_rule_test:
      - {alertname: LaneMQMessagesExpired, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQMessagesExpired
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, severity: warning}
            exp_annotations: {summary: "Messages of orders expired before they were handled.", runbook: "docs/runbook.md#lanemqmessagesexpired"}
  - name: "LaneMQHalvesInDoubt: not one that a check-back settles"
    interval: 1m
    input_series:
      - {series: 'lanemq_topic_in_doubt_halves{job="lanemq", instance="a", topic="orders"}', values: "1x10"}
      - {series: 'lanemq_topic_in_doubt_halves{job="lanemq", instance="a", topic="refunds"}', values: "0x4 1 1 0x4"}
    alert_rule_test:
      - {alertname: LaneMQHalvesInDoubt, eval_time: 4m, exp_alerts: []}
      - alertname: LaneMQHalvesInDoubt
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: lanemq, topic: orders, severity: critical}
            exp_annotations: {summary: "Halves of orders are overdue, and block their lanes.", runbook: "docs/runbook.md#lanemqhalvesindoubt"}
  - name: "LaneMQOutboxUnreadable: for long"
    interval: 1m
    input_series:
      - {series: 'lanemq_outbox_up{job="lanemq", instance="a"}', values: "1 0x10"}
      - {series: 'lanemq_outbox_up{job="lanemq", instance="b"}', values: "1 1 1 1 0 1x10"}
    alert_rule_test:
      - {alertname: LaneMQOutboxUnreadable, eval_time: 2m, exp_alerts: []}
      - alertname: LaneMQOutboxUnreadable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot read its outbox.", runbook: "docs/runbook.md#lanemqoutboxunreadable"}
  - name: "LaneMQOutboxBehind: past a minute"
    interval: 1m
    input_series:
      - {series: 'lanemq_outbox_oldest_seconds{job="lanemq", instance="a"}', values: "0+60x10"}
      - {series: 'lanemq_outbox_oldest_seconds{job="lanemq", instance="b"}', values: "59x10"}
    alert_rule_test:
      - {alertname: LaneMQOutboxBehind, eval_time: 3m, exp_alerts: []}
      - alertname: LaneMQOutboxBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "The outbox of a has had a row for over a minute.", runbook: "docs/runbook.md#lanemqoutboxbehind"}
  - name: "LaneMQOutboxRowsParked: any"
    interval: 1m
    input_series:
      - {series: 'lanemq_outbox_parked{job="lanemq", instance="a"}', values: "0 1x5"}
      - {series: 'lanemq_outbox_parked{job="lanemq", instance="b"}', values: "0x5"}
    alert_rule_test:
      - {alertname: LaneMQOutboxRowsParked, eval_time: 1m, exp_alerts: []}
      - alertname: LaneMQOutboxRowsParked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: lanemq, instance: a, severity: critical}
            exp_annotations: {summary: "The outbox of a has rows that wait for an operator.", runbook: "docs/runbook.md#lanemqoutboxrowsparked"}
