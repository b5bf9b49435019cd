package wire

import "strings"

const (
	scheme        = "lane://"
	defaultPrefix = scheme + "default/"
	maxNameBytes  = 255
)

// FullTopic checks a topic's name and returns it as lane://domain/topic.
func FullTopic(name string) (string, *Error) {
	rest, hasDomain := strings.CutPrefix(name, scheme)
	if !hasDomain {
		if err := CheckName("topic", name); err != nil {
			return "", err
		}
		return defaultPrefix + name, nil
	}
	domain, topic, _ := strings.Cut(rest, "/")
	if err := CheckDomain(domain); err != nil {
		return "", err
	}
	if err := CheckName("topic", topic); err != nil {
		return "", err
	}
	return name, nil
}

// IsPattern reports whether a topic's name stands for many.
func IsPattern(name string) bool { return strings.Contains(name, "*") }

// FullPattern is [FullTopic] for a name in which * matches any text. The domain
// must be spelt out, so that no pattern reaches into another domain or tier.
func FullPattern(pattern string) (string, *Error) {
	if !strings.HasPrefix(pattern, scheme) {
		pattern = defaultPrefix + pattern
	}
	domain := DomainOf(pattern)
	if err := CheckDomain(domain); err != nil {
		return "", err
	}
	topic := strings.TrimPrefix(pattern[len(scheme)+len(domain):], "/")
	if err := CheckName("topic pattern", strings.ReplaceAll(topic, "*", "_")); err != nil {
		return "", Errorf(err.GetCode(), "the topic pattern %.255q may have up to 255 ASCII letters, digits and . _ - : *", topic)
	}
	return pattern, nil
}

// MatchPattern reports whether a name fits a pattern in which * matches any text.
func MatchPattern(pattern, name string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	rest, ok := strings.CutPrefix(name, part)
	if !more {
		return ok && rest == ""
	}
	for ok {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(rest, part)
		}
		_, rest, ok = strings.Cut(rest, part)
	}
	return false
}

// RouteGroupPrefix starts the name of each route's group.
const RouteGroupPrefix = "route:"

// CheckDomain checks the name of a domain, which may have a tier: shop~dev.
func CheckDomain(name string) *Error {
	domain, tier, hasTier := strings.Cut(name, "~")
	if err := CheckName("domain", domain); err != nil || !hasTier {
		return err
	}
	return CheckName("tier", tier)
}

// DomainOf returns the domain, with its tier, in a topic's full name.
func DomainOf(full string) string {
	domain, _, _ := strings.Cut(strings.TrimPrefix(full, scheme), "/")
	return domain
}

// ShortTopic is the one spelling that users are shown: the full name, less
// the default domain.
func ShortTopic(full string) string {
	return strings.TrimPrefix(full, defaultPrefix)
}

// CheckName checks the name of a domain, tier, topic or group. what names it
// in the error.
func CheckName(what, name string) *Error {
	if name == "" {
		return Errorf(Code_CODE_INVALID, "the %s is empty", what)
	}
	if len(name) > maxNameBytes {
		return tooLarge(what, len(name), maxNameBytes)
	}
	for _, r := range name {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		if !letter && (r < '0' || r > '9') && !strings.ContainsRune("._-:", r) {
			return Errorf(Code_CODE_INVALID, "the %s %q has %q; use ASCII letters, digits and . _ - :", what, name, r)
		}
	}
	return nil
}

func tooLarge(what string, size, limit int) *Error {
	return Errorf(Code_CODE_TOO_LARGE, "the %s has %d bytes; the limit is %d", what, size, limit)
}
