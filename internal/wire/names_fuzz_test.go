package wire_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

func FuzzTopicNamesAndPatternsFollowTheirGrammar(f *testing.F) {
	const name = `[A-Za-z0-9._:-]{1,255}`
	const domain = `^(lane://` + name + `(~` + name + `)?/)?`
	topics, patterns := regexp.MustCompile(domain+name+`$`), regexp.MustCompile(domain+`[A-Za-z0-9._:*-]{1,255}$`)
	for _, seed := range []string{"orders", "lane://shop~dev/orders.*", "lane://default/a", "lane://*/a", "lane://shop", "lane://a/b/c", "é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pattern, refusal := wire.FullPattern(text)
		require.Equal(t, patterns.MatchString(text), refusal == nil)
		full, refusal := wire.FullTopic(text)
		require.Equal(t, topics.MatchString(text), refusal == nil)
		if refusal == nil {
			again, _ := wire.FullTopic(wire.ShortTopic(full))
			require.Equal(t, []string{full, full}, []string{again, pattern})
			require.Nil(t, wire.CheckDomain(wire.DomainOf(full)))
		}
	})
}

func FuzzAPatternMatchesAsARegularExpressionDoes(f *testing.F) {
	f.Add("orders.*.eu*", "orders.new.eu")
	f.Add("a*a", "a")
	f.Add("**", "")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if len(pattern) <= 255 && utf8.ValidString(pattern) && utf8.ValidString(name) {
			model := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `$`)
			require.Equal(t, model.MatchString(name), wire.MatchPattern(pattern, name))
		}
	})
}

func FuzzAReceiptHasOneSpelling(f *testing.F) {
	sample := &wire.Receipt{Loan: []byte("0123456789abcdef"), Partition: &wire.Partition{Topic: "lane://default/orders", TopicId: 7}}
	f.Add(sample.Text())
	f.Add(sample.Text()[:20])
	f.Fuzz(func(t *testing.T, text string) {
		r, refusal := wire.ParseReceipt(text)
		if refusal != nil {
			require.NotEqual(t, sample.Text(), text)
			require.Equal(t, wire.Code_CODE_INVALID, refusal.GetCode())
			return
		}
		require.Len(t, r.GetLoan(), 16)
		require.NotZero(t, r.GetPartition().GetTopicId())
		require.Equal(t, text == sample.Text(), proto.Equal(r, sample))
		_, refusal = wire.ParseReceipt(text + "\n")
		require.NotNil(t, refusal)
	})
}

func FuzzCredentialsArriveAsSentOrAsNobodys(f *testing.F) {
	f.Add("a-token", "ana")
	f.Add("Bearer x", "")
	f.Add("t", "line\nbreak")
	f.Fuzz(func(t *testing.T, token, user string) {
		want := wire.Credentials{Token: token, User: user}
		sent, _ := metadata.FromOutgoingContext(want.Attach(t.Context()))
		if !wire.IsToken(token) || !wire.IsToken(user) {
			want = wire.Credentials{Token: "malformed"}
		}
		require.Equal(t, want, wire.CredentialsOf(metadata.NewIncomingContext(t.Context(), sent)))
	})
}
