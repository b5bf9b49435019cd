package console

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

// startBrowser runs a Chromium that can reach nothing but 127.0.0.1.
func startBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Getuid() == 0))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 3*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx), "starting Chromium; .ci/test-deps installs it")
	return &browser{t, ctx}
}

// load takes steps that lead to a page, and returns its status.
func (b *browser) load(steps ...chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b.t, err)
	return int(response.Status)
}

func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b.t, err)
	return value
}

// text is that of the first element that a selector matches.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf("document.querySelector(%q).innerText", selector))
}

func (b *browser) prefer(scheme string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(b.t, err)
}

func click(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.Click(selector) }

func enter(selector chromedp.CSS, text string) chromedp.Action[chromedp.Void] {
	return chromedp.SendKeys(selector, text)
}

func TestAnOperatorFindsAStuckOrderAndRedrivesItInABrowser(t *testing.T) {
	s := start(t, rootToken)
	const key, payload, reason = `<img class=injected src=x>seller-7`, `</div><script class=injected>alert(1)</script>`, `<b class=injected>card "declined"</b>`
	var repaired atomic.Bool
	handled := make(chan lanemq.Message, 1)
	s.consume(lanemq.ConsumerConfig{Topic: "orders", Group: "billing", MaxAttempts: 2, OnLimit: lanemq.Dead}, func(_ context.Context, d *lanemq.Delivery) error {
		if !repaired.Load() {
			return errors.New(reason)
		}
		select {
		case handled <- d.Message:
		default:
		}
		return nil
	})
	s.publish(lanemq.Message{Topic: "orders", Key: key, SubKey: "536365", Payload: []byte(payload + "\u202e\xff")},
		lanemq.Message{Topic: "orders", Key: key, SubKey: "536366"})
	s.eventually("two dead orders", func() bool { return s.status("orders", "billing").Dead == 2 })
	repaired.Store(true)

	b := startBrowser(t)
	require.Equal(t, http.StatusUnauthorized, b.load(chromedp.Navigate(s.server.URL)))
	require.Equal(t, http.StatusOK, b.load(enter("#token", s.user("on-call", lanemq.Grant{Domain: "default", Topics: "orders", Admin: true})), click("#login")))
	assert.Empty(t, evaluate[string](b, "document.cookie"))

	// A page at another port is of the same site, so its form is sent with the cookie.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%s"><button>Win</button></form>`,
			html.EscapeString(s.server.URL+"/redrive?topic=orders&group=billing&at=all"))
	}))
	t.Cleanup(other.Close)
	b.load(chromedp.Navigate(other.URL))
	require.Equal(t, http.StatusForbidden, b.load(click("button")))

	require.Equal(t, http.StatusOK, b.load(enter("#q", "536365"), click("#find")))
	assert.Equal(t, []string{key, payload + `\u202e\xff`, reason}, []string{b.text(".message .key"), b.text(".payload"), b.text(".error")})
	assert.Zero(t, evaluate[int](b, "document.querySelectorAll('.injected, script').length"))
	assert.Contains(t, b.text(".life"), "attempt 2 failed")

	require.Equal(t, http.StatusOK, b.load(click(`form[action^="/redrive"] button`)))
	assert.Equal(t, "Redrove 1 message.", b.text("#notice"))
	s.eventually("the order", func() bool { return s.status("orders", "billing").Confirmed == 1 })
	assert.Equal(t, "536365", (<-handled).SubKey)
	assert.EqualValues(t, 1, s.status("orders", "billing").Dead, "the other stays dead")
	b.load(chromedp.Reload())
	assert.Contains(t, b.text(".standing"), "confirmed")

	// The charts go on, and leave what is being typed alone.
	b.load(click(".standing a"))
	require.NoError(t, chromedp.Do(b.ctx, enter("#q", "half a wor")))
	s.eventually("a line", func() bool {
		return evaluate[bool](b, `!!document.querySelector('iframe').contentDocument?.querySelector('.stroke[d^=M]')`)
	})
	assert.Equal(t, "half a wor", evaluate[string](b, "document.querySelector('#q').value"))

	for scheme, want := range map[string]string{"light": "rgb(245, 246, 249)", "dark": "rgb(14, 17, 24)"} {
		b.prefer(scheme)
		assert.Equal(t, want, evaluate[string](b, "getComputedStyle(document.body).backgroundColor"))
	}
	assert.Equal(t, http.StatusUnauthorized, b.load(click("#logout")))
}
