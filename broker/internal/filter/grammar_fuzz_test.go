package filter_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

func FuzzAKeyPatternMatchesAsARegularExpressionDoes(f *testing.F) {
	piece := regexp.MustCompile(`(?s)\\.|.`)
	f.Add(`seller-*\**`, "seller-7*x")
	f.Add(`a*a`, "a")
	f.Add(`a\`, `a\`)
	f.Fuzz(func(t *testing.T, pattern, key string) {
		if pattern == "" || len(pattern) > 255 || !utf8.ValidString(pattern) || !utf8.ValidString(key) {
			return
		}
		valid := true
		model := piece.ReplaceAllStringFunc(pattern, func(text string) string {
			if valid = text != `\`; text == "*" {
				return ".*"
			}
			return regexp.QuoteMeta(strings.TrimPrefix(text, `\`))
		})
		compiled, refusal := filter.Compile(&wire.Filter{KeyPattern: pattern})
		if require.Equal(t, valid, refusal == nil); valid {
			want := regexp.MustCompile(`(?s)^` + model + `$`).MatchString(key)
			require.Equal(t, want, compiled.MatchKey([]byte(key)))
			require.True(t, !want || strings.HasPrefix(key, compiled.Prefix()))
		}
	})
}

func FuzzAnMQTTFilterMatchesAsARegularExpressionDoes(f *testing.F) {
	grammar := regexp.MustCompile(`^((\+|[^/+#]*)/)*(\+|#|[^/+#]*)$`)
	toModel := strings.NewReplacer(`\+`, "[^/]*", "/#", "(/.*)?", "#", ".*")
	f.Add("dock/+/#", "dock/7")
	f.Add("+/x", "$SYS/x")
	f.Add("a#", "a")
	f.Fuzz(func(t *testing.T, text, key string) {
		if text == "" || len(text) > 255 || !utf8.ValidString(text) || !utf8.ValidString(key) {
			return
		}
		compiled, refusal := filter.Compile(&wire.Filter{Mqtt: text})
		if require.Equal(t, grammar.MatchString(text), refusal == nil); refusal == nil {
			hidden := strings.HasPrefix(key, "$") && strings.ContainsAny(text[:1], "+#")
			want := !hidden && regexp.MustCompile(`(?s)^`+toModel.Replace(regexp.QuoteMeta(text))+`$`).MatchString(key)
			require.Equal(t, want, compiled.MatchKey([]byte(key)))
			require.True(t, !want || strings.HasPrefix(key, compiled.Prefix()))
		}
	})
}
