// Package diagnosis judges the settings that the guarantees rest on, for a node
// that starts and for lanemq doctor. It does no I/O.
package diagnosis

// The levels of a [Finding].
const (
	OK = "ok"
	// Warning means that the guarantees hold, but only with an operator's care.
	Warning = "warning"
	// Failure means that a guarantee does not hold, or that something does not work.
	Failure = "failure"
)

// Finding is the result of one check.
type Finding struct {
	// Subject is what was looked at, with no credentials.
	Subject string `json:"subject"`
	Check   string `json:"check"`
	Level   string `json:"level"`
	Found   string `json:"found"`
	// Advice says what to do, unless the level is OK.
	Advice string `json:"advice,omitempty"`
}

// Report collects the findings about one subject.
type Report struct {
	Subject  string
	Findings []Finding
}

// Pass adds a finding that is [OK].
func (r *Report) Pass(check, found string) { r.add(check, OK, found, "") }

// Warn adds a [Warning].
func (r *Report) Warn(check, found, advice string) { r.add(check, Warning, found, advice) }

// Fail adds a [Failure].
func (r *Report) Fail(check, found, advice string) { r.add(check, Failure, found, advice) }

func (r *Report) add(check, level, found, advice string) {
	r.Findings = append(r.Findings, Finding{r.Subject, check, level, found, advice})
}
