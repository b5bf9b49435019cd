package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// applyEnvironment fills each flag that was not given from LANEMQ_<FLAG>.
func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "LANEMQ_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
			if err = setFromVariable(flags, flag, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	return err
}

// Annotations on a flag that must not come from its variable or the config file,
// which may have been set for another command.
const (
	variableIgnored = "variable-ignored"
	variableRefused = "variable-refused"
)

// ignoreVariable is for a flag whose absence can only make a command do less.
func ignoreVariable(flag *pflag.Flag) { annotate(flag, variableIgnored) }

// refuseVariable is for the others. To ignore LANEMQ_KEY would pause a whole
// group for someone who meant one key, so it is an error unless the flag is given.
func refuseVariable(flag *pflag.Flag) { annotate(flag, variableRefused) }

// typedOnly refuses the variables of all flags but some.
func typedOnly(flags *pflag.FlagSet, except ...string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(except, flag.Name) {
			refuseVariable(flag)
		}
	})
}

func annotate(flag *pflag.Flag, name string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[name] = nil
}

func annotated(flag *pflag.Flag, name string) bool {
	_, ok := flag.Annotations[name]
	return ok
}

// variableSetter is a flag's value that reads its variable in a way of its own.
type variableSetter interface{ setAll(string) error }

func setFromVariable(flags *pflag.FlagSet, flag *pflag.Flag, value string) error {
	if annotated(flag, variableIgnored) {
		return nil
	}
	if annotated(flag, variableRefused) {
		return fmt.Errorf("this command takes --%s only from the command line; give the flag, or unset the variable", flag.Name)
	}
	if list, ok := flag.Value.(variableSetter); ok {
		flag.Changed = true
		return list.setAll(value)
	}
	return flags.Set(flag.Name, value)
}
