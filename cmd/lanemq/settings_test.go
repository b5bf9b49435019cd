package main

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func (o operator) domainSettings(name string) lanemq.Settings {
	o.t.Helper()
	info, err := o.client.Admin().Domain(o.t.Context(), name)
	require.NoError(o.t, err)
	return info.Settings
}

func TestSetCoversEverySettingAndChangesOnlyThoseGiven(t *testing.T) {
	o := newOperator(t)
	o.prints("domain set shop --mode priority --consistency eventual --ttl 90m --retention 2d --retention-bytes 1GiB --dedup-window 10s " +
		"--topic-quota-messages 5 --topic-quota-bytes none --domain-quota-messages 7 --domain-quota-bytes 3KiB --auto-create false --transient true " +
		"--domain-rate-messages 900 --domain-rate-bytes 2MiB --max-topics 11 --max-groups 12 --max-undecided 13 " +
		"--declare g --start latest --skip-retained --strict --key-pattern a* --mqtt-filter +/b --filter true --max-attempts 3")
	want := lanemq.Settings{
		Mode: lanemq.Priority, Consistency: lanemq.Eventual, TTL: 90 * time.Minute, Retention: 48 * time.Hour, RetentionBytes: 1 << 30,
		DedupWindow: 10 * time.Second, TopicQuota: lanemq.Quota{Messages: 5, Bytes: lanemq.NoLimit}, DomainQuota: lanemq.Quota{Messages: 7, Bytes: 3 << 10},
		AutoCreate: new(false), Transient: new(true),
		DomainRate: lanemq.Rate{Messages: 900, Bytes: 2 << 20}, MaxTopics: 11, MaxGroups: 12, MaxUndecided: 13,
		Groups: []lanemq.DeclaredGroup{{Name: "g", GroupConfig: lanemq.GroupConfig{
			Start: lanemq.Latest(), SkipRetained: true, Strict: true, Filter: lanemq.Filter{KeyPattern: "a*", MQTT: "+/b", Expression: "true"},
			FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 3},
		}}},
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		require.False(t, value.IsZero(), "%s needs a flag", field.Name)
	}
	require.Equal(t, want, o.domainSettings("shop"))

	t.Setenv("LANEMQ_RETENTION", "1h")
	const set = "domain set shop --ttl inherit --transient inherit --domain-quota-bytes none --declare g --on-limit dead"
	dry := o.prints(set + " --dry-run")
	require.Equal(t, want, o.domainSettings("shop"))
	require.Equal(t, dry, o.prints(set))
	want.TTL, want.Transient, want.DomainQuota.Bytes, want.Groups[0].FailurePolicy.OnLimit = 0, nil, lanemq.NoLimit, lanemq.Dead
	require.Equal(t, want, o.domainSettings("shop"))
	require.Contains(t, o.prints("domain show shop~dev"), "\ng inherited --start=latest --skip-retained=true --key-pattern='a*'")

	o.prints("domain set shop --undeclare g")
	want.Groups = nil
	require.Equal(t, want, o.domainSettings("shop"))

	o.run("domain set shop --max-attempts 3").fails(t, "needs --declare")
	o.run("domain set shop --declare g --undeclare g").fails(t, "the same group")
	o.run("domain set shop --declare g --filter nope").fails(t, "undeclared reference")
	o.run("topic set t --auto-create true").fails(t, "unknown flag")
	require.Equal(t, want, o.domainSettings("shop"))
}

func TestShowHasOwnAndEffectiveSettingsAndQuotaUse(t *testing.T) {
	o := newOperator(t)
	o.prints("domain set default --ttl 1h --domain-quota-messages 10")
	o.prints("topic create t --topic-quota-messages 4 --declare g")
	o.prints("topic create lane://shop/other")
	retained := keyed("A", "", "1")
	retained.Retain = true
	o.publish(retained, keyed("A", "", "2"), lanemq.Message{Topic: "u"}, lanemq.Message{Topic: "lane://shop/other"})

	shown := o.prints("topic show t")
	for _, line := range []string{"ttl inherit 1h", "topic-quota-messages 4 4", "g own the defaults", "messages 2 4 50%", "stored 2", "retained keys 1", "groups 1"} {
		require.Contains(t, shown, "\n"+line+"\n")
	}
	topic := objects(t, o.prints("topic show t --json"))[0]
	require.Subset(t, topic, map[string]any{"name": "t", "stored": 2.0, "retained": 1.0})
	require.NotContains(t, topic["own"], "ttl_ms")
	require.Subset(t, topic["effective"], map[string]any{"ttl_ms": 3600000.0, "topic_quota_messages": 4.0})

	require.Contains(t, o.prints("domain show default"), "\nmessages 3 10 30%\n")
	require.Subset(t, objects(t, o.prints("domain show default --json"))[0]["unconfirmed"], map[string]any{"messages": 3.0})
	require.Equal(t, "DOMAIN TOPICS MODE CONSISTENCY TTL AUTO-CREATE DECLARED GROUPS\n"+
		"default 2 fan-out strong 1h true 0\nshop 1 fan-out strong none true 0\n", o.prints("domain list"))

	o.prints("topic set t --ttl 100ms")
	eventually(t, func() bool { return o.group().Expired == 2 })
	require.Contains(t, o.prints("topic show t"), "\nexpired in groups 2\n")
	require.Contains(t, o.prints("group list t"), "\ng 0 0 0 0 0 2 0 no\n")
	require.EqualValues(t, 4, o.topicInfo("t").Settings.TopicQuota.Messages)
}

func TestAGroupsLimitsChangeOneByOne(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g --mqtt-filter a/# --limit-idle 1d --limit-bytes 1MiB")
	o.says("group g changed; backoff 100ms to 30s, hold after 2 attempts; limits: 1d idle, 2 messages",
		"group set t --group g --limit-messages 2 --limit-bytes none --max-attempts 2")
	require.Equal(t, &lanemq.GroupLimits{Idle: 24 * time.Hour, Messages: 2}, o.group().Limits)
	require.Contains(t, o.prints("group list t"), "false 1d idle, 2 messages --mqtt-filter 'a/#'\n")
	require.Subset(t, objects(t, o.prints("group list t --json"))[0], map[string]any{"name": "g", "limit_messages": 2.0, "mqtt_filter": "a/#"})
	o.prints("domain set shop --declare g")
	o.run("group create lane://shop/t --group g --limit-idle 1h").fails(t, "is declared")
	o.run("group set t --group h --limit-messages 2").fails(t, `no group "h"`)

	o.publish(keyed("a/1", "", "1"), keyed("a/2", "", "2"), keyed("a/3", "", "3"))
	eventually(t, func() bool { return topicStatus(t, o.client, "t").EndedGroups == 1 })
	require.Contains(t, o.prints("topic show t"), "\ngroups ended by a limit 1\n")
}

func TestLanesAndClusterAsJSON(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g --max-attempts 1")
	o.publish(keyed(awkward, "", "1"))
	o.failUntil("no", func(g lanemq.GroupStatus) bool { return g.Held == 1 })
	printed := o.prints("lanes t --json")
	requireInert(t, printed)
	require.Subset(t, objects(t, printed)[0]["blocked"].([]any)[0], map[string]any{"key": awkward, "reason": "held", "at": "0:0", "last_error": "no"})

	cluster := objects(t, o.prints("cluster status --all --json"))[0]
	require.Subset(t, cluster, map[string]any{"partitions": 1.0, "without_primary": 0.0})
	require.Subset(t, cluster["listed"].([]any)[0], map[string]any{"topic": "t", "partition": 0.0})
}

func TestJSONHasADomainsRateAndLimits(t *testing.T) {
	o := newOperator(t)
	o.prints("domain set shop --domain-rate-messages 900 --domain-rate-bytes 2KiB --max-topics 11 --max-groups 12 --max-undecided 13")
	require.Equal(t, map[string]any{
		"domain_rate_messages": 900.0, "domain_rate_bytes": 2048.0, "max_topics": 11.0, "max_groups": 12.0, "max_undecided": 13.0,
	}, objects(t, o.prints("domain show shop --json"))[0]["own"])
}
