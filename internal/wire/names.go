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
