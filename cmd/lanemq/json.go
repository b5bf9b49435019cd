package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

func registerJSON(flags *pflag.FlagSet, on *bool) {
	flags.BoolVar(on, "json", false, "print JSON for scripts, one object a line")
}

// printJSON prints each object on a line.
func printJSON[T any](w io.Writer, objects ...T) error {
	for _, object := range objects {
		line, err := json.Marshal(object)
		if err == nil {
			_, err = w.Write(append(inertJSON(line), '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inertJSON escapes the controls that JSON allows in a string, such as DEL and CSI.
func inertJSON(compact []byte) []byte {
	escaped := make([]byte, 0, len(compact)+1)
	for _, r := range string(compact) {
		if unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// contentJSON loses no byte: what is not UTF-8 goes in a base64 field instead.
type contentJSON struct {
	Metadata       map[string]string `json:"metadata,omitempty"`
	MetadataBase64 map[string][]byte `json:"metadata_base64,omitempty"`
	Payload        *string           `json:"payload,omitempty"`
	PayloadBase64  []byte            `json:"payload_base64,omitempty"`
}

func toContentJSON(m lanemq.Message) contentJSON {
	content := contentJSON{Metadata: map[string]string{}, MetadataBase64: map[string][]byte{}}
	for name, value := range m.Metadata {
		if utf8.ValidString(name) && utf8.ValidString(value) {
			content.Metadata[name] = value
		} else {
			content.MetadataBase64[base64.StdEncoding.EncodeToString([]byte(name))] = []byte(value)
		}
	}
	if payload := string(m.Payload); utf8.ValidString(payload) {
		content.Payload = &payload
	} else {
		content.PayloadBase64 = m.Payload
	}
	return content
}

// settingsJSON leaves out what is not set. A limit of -1 is none.
type settingsJSON struct {
	Mode                lanemq.Mode             `json:"mode,omitempty"`
	Consistency         lanemq.Consistency      `json:"consistency,omitempty"`
	TTL                 int64                   `json:"ttl_ms,omitempty"`
	Retention           int64                   `json:"retention_ms,omitempty"`
	RetentionBytes      int64                   `json:"retention_bytes,omitempty"`
	DedupWindow         int64                   `json:"dedup_window_ms,omitempty"`
	TopicQuotaMessages  int64                   `json:"topic_quota_messages,omitempty"`
	TopicQuotaBytes     int64                   `json:"topic_quota_bytes,omitempty"`
	DomainQuotaMessages int64                   `json:"domain_quota_messages,omitempty"`
	DomainQuotaBytes    int64                   `json:"domain_quota_bytes,omitempty"`
	DomainRateMessages  int64                   `json:"domain_rate_messages,omitempty"`
	DomainRateBytes     int64                   `json:"domain_rate_bytes,omitempty"`
	MaxTopics           int64                   `json:"max_topics,omitempty"`
	MaxGroups           int64                   `json:"max_groups,omitempty"`
	MaxUndecided        int64                   `json:"max_undecided,omitempty"`
	AutoCreate          *bool                   `json:"auto_create,omitempty"`
	Transient           *bool                   `json:"transient,omitempty"`
	Groups              map[string]declaredJSON `json:"groups,omitempty"`
}

type declaredJSON struct {
	Start        string `json:"start"`
	SkipRetained bool   `json:"skip_retained"`
	Strict       bool   `json:"strict"`
	filterJSON
	policyJSON
}

type filterJSON struct {
	KeyPattern string `json:"key_pattern,omitempty"`
	MQTT       string `json:"mqtt_filter,omitempty"`
	Expression string `json:"filter,omitempty"`
}

type policyJSON struct {
	MinBackoff  int64          `json:"min_backoff_ms,omitempty"`
	MaxBackoff  int64          `json:"max_backoff_ms,omitempty"`
	MaxAttempts int            `json:"max_attempts,omitempty"`
	OnLimit     lanemq.OnLimit `json:"on_limit,omitempty"`
}

func toPolicyJSON(p lanemq.FailurePolicy) policyJSON {
	return policyJSON{millis(p.MinBackoff), millis(p.MaxBackoff), p.MaxAttempts, p.OnLimit}
}

func toSettingsJSON(s lanemq.Settings) settingsJSON {
	groups := map[string]declaredJSON{}
	for _, g := range s.Groups {
		groups[g.Name] = declaredJSON{startText(g.Start), g.SkipRetained, g.Strict, filterJSON(g.Filter), toPolicyJSON(g.FailurePolicy)}
	}
	return settingsJSON{
		Mode: s.Mode, Consistency: s.Consistency, TTL: millis(s.TTL), Retention: millis(s.Retention), RetentionBytes: s.RetentionBytes,
		DedupWindow: millis(s.DedupWindow), TopicQuotaMessages: s.TopicQuota.Messages, TopicQuotaBytes: s.TopicQuota.Bytes,
		DomainQuotaMessages: s.DomainQuota.Messages, DomainQuotaBytes: s.DomainQuota.Bytes,
		DomainRateMessages: s.DomainRate.Messages, DomainRateBytes: s.DomainRate.Bytes,
		MaxTopics: s.MaxTopics, MaxGroups: s.MaxGroups, MaxUndecided: s.MaxUndecided,
		AutoCreate: s.AutoCreate, Transient: s.Transient, Groups: groups,
	}
}

func millis(d time.Duration) int64 {
	if d == lanemq.NoLimit {
		return lanemq.NoLimit
	}
	return d.Milliseconds()
}

type groupJSON struct {
	Name           string `json:"name"`
	Backlog        uint64 `json:"backlog"`
	Oldest         int64  `json:"oldest_ms"`
	ReadyLanes     uint64 `json:"ready_lanes"`
	Confirmed      uint64 `json:"confirmed"`
	FailedAttempts uint64 `json:"failed_attempts"`
	Failing        uint64 `json:"failing"`
	Held           uint64 `json:"held"`
	Dead           uint64 `json:"dead"`
	Dropped        uint64 `json:"dropped"`
	Expired        uint64 `json:"expired"`
	Consumers      int    `json:"consumers"`
	Paused         bool   `json:"paused"`
	PausedKeys     int    `json:"paused_keys"`
	Strict         bool   `json:"strict"`
	filterJSON
	policyJSON
	LimitIdle     int64 `json:"limit_idle_ms,omitempty"`
	LimitMessages int64 `json:"limit_messages,omitempty"`
	LimitBytes    int64 `json:"limit_bytes,omitempty"`
}

func toGroupJSON(name string, g lanemq.GroupStatus) groupJSON {
	limits := limitsOf(g)
	return groupJSON{
		Name: name, Backlog: g.Backlog, Failing: g.Failing, Held: g.Held, Dead: g.Dead, Dropped: g.Dropped, Expired: g.Expired,
		Oldest: g.Oldest.Milliseconds(), ReadyLanes: g.ReadyLanes, Confirmed: g.Confirmed, FailedAttempts: g.FailedAttempts,
		Consumers: g.Consumers, Paused: g.Paused, PausedKeys: g.PausedKeys, Strict: g.Strict,
		filterJSON: filterJSON(g.Filter), policyJSON: toPolicyJSON(g.FailurePolicy),
		LimitIdle: millis(limits.Idle), LimitMessages: limits.Messages, LimitBytes: limits.Bytes,
	}
}
