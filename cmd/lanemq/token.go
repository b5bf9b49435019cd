package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq/internal/wire"
)

// maxTokenFileBytes has room for a token and the white space around it.
const maxTokenFileBytes = 4 << 10

// tokenFlags are --NAME and --NAME-file. Either as a flag wins over both variables.
type tokenFlags struct {
	name       string
	text, file secret
}

func (f *tokenFlags) register(flags *pflag.FlagSet, name, usage string) {
	f.name = name
	flags.Var(&f.text, name, usage+"; a flag shows in ps, so prefer its variable or a file")
	flags.Var(&f.file, name+"-file", "a `FILE` with that token")
}

// read returns "" if none is given. Its errors do not name the file, which may be a token in the wrong place.
func (f *tokenFlags) read() (token string, err error) {
	flag := "--" + f.name
	switch {
	case f.text.from == notGiven && f.file.from == notGiven:
		return "", nil
	case f.text.from == f.file.from:
		return "", fmt.Errorf("%s and %[1]s-file cannot be used together", flag)
	case f.text.from > f.file.from:
		token = f.text.value
	default:
		flag += "-file"
		if token, err = readTokenFile(f.file.value); err != nil {
			if withName, ok := errors.AsType[*fs.PathError](err); ok {
				err = withName.Err
			}
			return "", fmt.Errorf("%s: %w", flag, err)
		}
	}
	switch token = strings.TrimSpace(token); {
	case token == "":
		return "", errors.New(flag + " is empty")
	case !wire.IsToken(token):
		return "", fmt.Errorf("%s must have only the token: up to %d characters of printable ASCII, without spaces", flag, wire.MaxTokenBytes)
	}
	return token, nil
}

func readTokenFile(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTokenFileBytes))
	return strings.TrimPrefix(string(text), "\uFEFF"), err
}

// secret is a flag's value. String shows none, and Set refuses none: pflag would quote it in the error.
type secret struct {
	value string
	from  givenAs
}

// givenAs rises with precedence.
type givenAs int

const (
	notGiven givenAs = iota
	asVariable
	asFlag
)

func (s *secret) Type() string   { return "token" }
func (s *secret) String() string { return "" }

func (s *secret) Set(text string) error {
	*s = secret{text, asFlag}
	return nil
}

func (s *secret) setAll(text string) error { //nolint:unparam // setFromVariable asks for this signature
	*s = secret{text, asVariable}
	return nil
}

var strayToken = regexp.MustCompile(`(token=)\S+|(lanemq_)[A-Z2-7]{26,}`)

// maskTokens is for errors, which quote a token that was given in the wrong place.
func maskTokens(text string) string { return strayToken.ReplaceAllString(text, "${1}${2}xxxxx") }
