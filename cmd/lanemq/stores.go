package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// storeList is the repeatable --store. Its values have passwords, so String
// shows none, and Set refuses none: pflag would quote it in the error.
type storeList []string

func (l *storeList) Type() string   { return "url" }
func (l *storeList) String() string { return "" }

func (l *storeList) Set(text string) error {
	*l = append(*l, strings.TrimSpace(text))
	return nil
}

// setAll takes URLs with white space between them, or one keyword/value
// connection string, which has white space of its own.
func (l *storeList) setAll(text string) error {
	fields := strings.Fields(text)
	if !slices.ContainsFunc(fields, isURL) {
		return l.Set(text)
	}
	if slices.ContainsFunc(fields, func(field string) bool { return !isURL(field) }) {
		return errors.New("several stores must all be URLs; write a space in a URL as %20")
	}
	*l = fields
	return nil
}

// check refuses what would connect to a server that the user did not mean.
func (l *storeList) check() error {
	for i, store := range *l {
		name := "--store"
		if len(*l) > 1 {
			name = fmt.Sprintf("--store number %d", i+1)
		}
		switch {
		case store == "":
			return fmt.Errorf("%s is empty; it must be a PostgreSQL URL", name)
		case isURL(store) && strings.Contains(store, ",postgres") && strings.Count(store, "://") > 1:
			return fmt.Errorf("%s has several URLs; repeat the flag, or put spaces between them in LANEMQ_STORE", name)
		case strayAt.MatchString(store):
			return fmt.Errorf("%s has a misplaced @; in a user or password, write @ as %%40 and / as %%2F", name)
		}
	}
	return nil
}

func isURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

var (
	// strayAt matches a URL in which part of the password would be taken for
	// the host or database, and so be logged.
	strayAt = regexp.MustCompile(`^[a-z+]+://[^@/]*[@/][^?]*@`)

	urlPassword     = regexp.MustCompile(`(://[^\s:/@]*:)\S*@`)
	keywordPassword = regexp.MustCompile(`(?i)(password\s*=\s*)('(\\.|[^'\\])*'|\S+)`)
)

// maskPasswords is for errors, which quote a store that was given in the wrong place.
func maskPasswords(text string) string {
	return keywordPassword.ReplaceAllString(urlPassword.ReplaceAllString(text, "${1}xxxxx@"), "${1}xxxxx")
}
