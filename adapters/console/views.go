package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed templates
	templates embed.FS
	//go:embed static/console.css
	style []byte
	//go:embed static/icon.svg
	icon []byte
)

// views has the parsed pages, and the files that they load.
type views struct {
	pages  map[string]*template.Template
	static map[string]staticFile // by path
}

type staticFile struct {
	contentType string
	content     []byte
}

// parseViews gives each page the layout and the parts, whose files start with "base".
func parseViews() (*views, error) {
	v := &views{pages: map[string]*template.Template{}, static: map[string]staticFile{}}
	// A path with a hash can be cached for good, so a frame does not flash as it reloads.
	publish := func(name, contentType string, content []byte) func() string {
		at := fmt.Sprintf("/static/%.6x/%s", sha256.Sum256(content), name)
		v.static[at] = staticFile{contentType, content}
		return func() string { return at }
	}
	base, err := template.New("").Funcs(formats()).Funcs(template.FuncMap{
		"stylePath": publish("console.css", "text/css; charset=utf-8", style),
		"iconPath":  publish("icon.svg", "image/svg+xml", icon),
	}).ParseFS(templates, "templates/base*.html")
	if err != nil {
		return nil, err
	}
	files, err := fs.Glob(templates, "templates/*.html")
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		name := strings.TrimSuffix(path.Base(file), ".html")
		if strings.HasPrefix(name, "base") {
			continue
		}
		own, err := base.Clone()
		if err != nil {
			return nil, err
		}
		if v.pages[name], err = own.ParseFS(templates, file); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (v *views) serveStatic(w http.ResponseWriter, r *http.Request) bool {
	file, ok := v.static[r.URL.Path]
	if !ok || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	w.Header().Set("Content-Type", file.contentType)
	w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	_, _ = w.Write(file.content) // the browser has gone
	return true
}

// layout is what every template gets. Page is its own part.
type layout[Page any] struct {
	// Name is the template's, and User is empty if the broker does not authenticate.
	Name, User string
	Term       string
	Notice     notice
	Now        time.Time
	Page       Page
}

func show[Page any](req *request, name string, page Page) error {
	return render(req, http.StatusOK, name, page)
}

// render sends nothing unless the whole page can be made.
func render[Page any](req *request, status int, name string, page Page) error {
	data := layout[Page]{Name: name, User: req.user.Name, Term: req.query.Get("q"), Now: req.now(), Page: page}
	outer, header := "layout", req.w.Header()
	if req.route.frame {
		outer = "frame"
		setPolicy(header, true)
		if status == http.StatusOK || status >= http.StatusInternalServerError {
			header.Set("Refresh", strconv.Itoa(int(sampleEvery/time.Second)))
		}
	} else if req.admin != nil {
		data.Notice = req.takeNotice()
	}
	var body bytes.Buffer
	if err := req.views.pages[name].ExecuteTemplate(&body, outer, data); err != nil {
		return err
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	req.writeHeader(status)
	_, _ = body.WriteTo(req.w) // the browser has gone
	return nil
}

func (req *request) writeHeader(status int) {
	_ = http.NewResponseController(req.w).SetWriteDeadline(time.Now().Add(transferTimeout)) // not every server has deadlines
	req.w.WriteHeader(status)
}

func (req *request) redirect(to string) {
	req.w.Header().Set("Location", to)
	req.writeHeader(http.StatusSeeOther)
}
