package console

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

const sessionCookie = "lanemq_session"

// cookieName has the port, so that nodes on one host do not replace each other's cookies.
func (req *request) cookieName(kind string) string {
	return kind + "_" + cmp.Or((&url.URL{Host: req.r.Host}).Port(), "0")
}

func (req *request) cookie(kind string) string {
	found, err := req.r.Cookie(req.cookieName(kind))
	if err != nil {
		return ""
	}
	return found.Value
}

// setCookie deletes the cookie if value is empty.
func (req *request) setCookie(kind, value string) {
	c := &http.Cookie{
		Name: req.cookieName(kind), Value: value, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// The origin tells of a proxy that ends TLS.
		Secure: req.r.TLS != nil || strings.HasPrefix(req.r.Header.Get("Origin"), "https://"),
	}
	if value == "" {
		c.MaxAge = -1
	}
	http.SetCookie(req.w, c)
}

func (req *request) sessionID() string { return req.cookie(sessionCookie) }

type loginPage struct {
	// Next is the page to go on to.
	Next, Problem string
	// Linked means that another site's link has led here, so the browser has held the cookie back.
	Linked bool
}

// askToLogIn answers any request whose user the broker does not know.
func askToLogIn(req *request) error {
	page := loginPage{Next: req.ownPage(req.r.URL.RequestURI(), "/"), Linked: req.r.Header.Get("Sec-Fetch-Site") == "cross-site"}
	switch {
	case req.route.public:
		page.Next, page.Problem = req.ownPage(req.query.Get("next"), "/"), "The broker does not know that token."
	case req.r.Method == http.MethodPost:
		page.Next, page.Problem = req.ownPage(req.r.Referer(), "/"), "You were signed out. Sign in, and repeat the action."
	case req.sessionID() != "":
		page.Problem = "Your session has ended, or its token was revoked."
	}
	req.w.Header().Set("WWW-Authenticate", `Form realm="LaneMQ"`)
	return render(req, http.StatusUnauthorized, "login", page)
}

func logIn(req *request) error {
	token := strings.TrimSpace(req.r.PostForm.Get("token"))
	if err := req.actAs(token); err != nil {
		return err
	}
	// A broker that does not authenticate names nobody, and needs no session.
	if req.user.Name != "" {
		req.sessions.end(req.sessionID())
		req.setCookie(sessionCookie, req.sessions.start(req.user.Name, token, req.now()))
		req.log.Info("console sign-in", "user", req.user.Name, "from", req.r.RemoteAddr)
	}
	req.redirect(req.ownPage(req.query.Get("next"), "/"))
	return nil
}

func logOut(req *request) error {
	req.sessions.end(req.sessionID())
	req.setCookie(sessionCookie, "")
	req.redirect("/")
	return nil
}

// ownPage returns an address's path and query if they are those of a page, so that
// no redirect leads out of the console.
func (req *request) ownPage(address, otherwise string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return otherwise
	}
	if to, ok := req.routes[target{http.MethodGet, parsed.Path}]; !ok || to.frame {
		return otherwise
	}
	return (&url.URL{Path: parsed.Path, RawQuery: parsed.Query().Encode()}).String()
}
