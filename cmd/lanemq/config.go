package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
)

// sharedWithServe annotates a flag that also takes its value from the file's section for serve.
const sharedWithServe = "shared-with-serve"

func shareWithServe(flag *pflag.Flag) { annotate(flag, sharedWithServe) }

// fillFlags gives each flag that was not typed its variable, or else its value in the config file.
func fillFlags(cmd *cobra.Command) error {
	if err := applyEnvironment(cmd.Flags()); err != nil {
		return err
	}
	path := cmd.Flag("config").Value.String()
	switch {
	case !cmd.Flag("config").Changed:
		return nil
	case path == "":
		return errors.New("--config is empty; it must name a file")
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	defer file.Close()
	c := configFile{dir: filepath.Dir(path), values: map[configKey]entry{}}
	documents, err := readDocuments(file)
	for i := 0; i < len(documents) && err == nil; i++ {
		err = c.read(cmd.Root(), documents[i])
	}
	// What a failed deployment leaves must not start a cluster's node alone, on a new folder.
	if err == nil && len(c.values) == 0 {
		err = errors.New("it sets no flag; fill it in, or leave out --config and LANEMQ_CONFIG")
	}
	if err == nil {
		err = c.apply(cmd)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// configFile holds flags by name. One at the top is for every command that has
// it, as a variable is, and one under a command's name for that command and its members.
type configFile struct {
	walker
	dir    string
	values map[configKey]entry
}

type configKey struct {
	section *cobra.Command
	flag    string
}

// read checks every name, whichever command runs, so that a misspelling shows at once.
func (c *configFile) read(section *cobra.Command, mapping entry) error {
	return c.each(mapping, func(e entry) error {
		n, err := e.node()
		if err != nil {
			return err
		}
		settable, known := flagsUnder(section)[e.name]
		// Some names, such as group, are both.
		if member := memberOf(section, e.name); member != nil && (n.Kind == yaml.MappingNode || !known || !settable && isNull(n)) {
			return c.read(member, e)
		}
		switch first, twice := c.values[configKey{section, e.name}]; {
		case !known:
			return unknownKey(section, e)
		case !settable:
			return e.place.errorf("--%s is taken only from the command line", e.name)
		case twice:
			return e.place.errorf("%q is given twice; the first is on line %d", e.name, first.place)
		}
		c.values[configKey{section, e.name}] = e
		_, err = e.texts()
		return err
	})
}

func memberOf(cmd *cobra.Command, name string) *cobra.Command {
	if i := slices.IndexFunc(cmd.Commands(), func(member *cobra.Command) bool { return member.Name() == name }); i >= 0 {
		return cmd.Commands()[i]
	}
	return nil
}

// flagsUnder has the flags of cmd and its members, each with whether any of them takes it from a file.
func flagsUnder(cmd *cobra.Command) map[string]bool {
	flags := map[string]bool{"config": false}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flags[flag.Name] = mayBeFilled(flag) })
	for _, member := range cmd.Commands() {
		for name, settable := range flagsUnder(member) {
			flags[name] = flags[name] || settable
		}
	}
	return flags
}

func mayBeFilled(flag *pflag.Flag) bool {
	return flag.Name != "config" && flag.Name != "help" && !annotated(flag, variableIgnored) && !annotated(flag, variableRefused)
}

func unknownKey(section *cobra.Command, e entry) error {
	plain := strings.ToLower(strings.NewReplacer("_", "-", " ", "-").Replace(strings.TrimLeft(strings.TrimPrefix(e.name, "LANEMQ_"), "-")))
	if _, known := flagsUnder(section)[plain]; known || memberOf(section, plain) != nil {
		return e.place.errorf("unknown key %q; write it as %s", shorten(e.name), plain)
	}
	return e.place.errorf("unknown key %q; a key is a flag or a command, as in %s --help", shorten(e.name), section.CommandPath())
}

func (c *configFile) apply(cmd *cobra.Command) (err error) {
	flags, outranking := cmd.Flags(), map[string]bool{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			outranking[rivalry(flag)] = true
		}
	})
	sections := []*cobra.Command{cmd}
	for section := cmd.Parent(); section != nil; section = section.Parent() {
		sections = append(sections, section)
	}
	// For the flags that are shared with it, serve's section comes just before the top.
	serve := memberOf(cmd.Root(), "serve")
	for _, section := range slices.Insert(sections, len(sections)-1, serve) {
		var filled []string
		flags.VisitAll(func(flag *pflag.Flag) {
			e, ok := c.values[configKey{section, flag.Name}]
			if ok && !outranking[rivalry(flag)] && (section != serve || cmd == serve || annotated(flag, sharedWithServe)) {
				filled, err = append(filled, rivalry(flag)), cmp.Or(err, c.set(flag, e))
			}
		})
		for _, name := range filled {
			outranking[name] = true
		}
	}
	return err
}

// rivalry is the same for a token and its file, which are two ways to give one thing.
func rivalry(flag *pflag.Flag) string {
	if _, isToken := flag.Value.(*secret); isToken {
		return strings.TrimSuffix(flag.Name, "-file")
	}
	return flag.Name
}

func (c *configFile) set(flag *pflag.Flag, e entry) error {
	switch {
	case annotated(flag, variableIgnored):
		return nil
	case annotated(flag, variableRefused):
		return e.place.errorf("this command takes --%s only from the command line; give the flag, or move the line under the command that it is for", flag.Name)
	}
	texts, err := e.texts()
	if err != nil {
		return err
	}
	whole, splits := flag.Value.(variableSetter)
	_, repeats := flag.Value.(pflag.SliceValue)
	_, isToken := flag.Value.(*secret)
	n, _ := e.node() // texts has checked it
	isList := n.Kind == yaml.SequenceNode
	switch placeholder, _ := pflag.UnquoteUsage(flag); {
	case flag.Name == "addr" || placeholder == "ADDRS":
		texts = []string{strings.Join(texts, ",")}
	case isList && (isToken || !splits && !repeats):
		return e.place.errorf("%s takes one value, not a list", e.name)
	}
	for _, text := range texts {
		switch text, err = c.resolve(flag, text); {
		case err != nil:
		case splits && !isList:
			err = whole.setAll(text)
		default:
			err = flag.Value.Set(text)
		}
		if err != nil && flag.Value.Type() == "bool" {
			err = errors.New("expected true or false")
		}
		if err != nil {
			return e.place.errorf("%s: %w", e.name, err)
		}
	}
	flag.Changed = true
	return nil
}

// resolve makes a path mean the same wherever the command is run: otherwise
// a node that is started from another folder would make a new, empty store.
func (c *configFile) resolve(flag *pflag.Flag, text string) (string, error) {
	var prefix string
	if flag.Name == "db" && strings.HasPrefix(text, sqlitePrefix) {
		prefix = sqlitePrefix
	} else if placeholder, _ := pflag.UnquoteUsage(flag); placeholder != "FILE" && placeholder != "DIR" {
		return text, nil
	}
	path := text[len(prefix):]
	if inHome, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return prefix + filepath.Join(home, inHome), err
	}
	if path == "" || path == "-" || filepath.IsAbs(path) || isURL(path) {
		return text, nil
	}
	return prefix + filepath.Join(c.dir, path), nil
}

// texts returns one value, or those of a list.
func (e entry) texts() ([]string, error) {
	items := []*yaml.Node{e.value}
	if n, err := e.node(); err == nil && n.Kind == yaml.SequenceNode {
		if items = n.Content; len(items) == 0 {
			return nil, e.place.errorf("%s is an empty list; leave the line out", e.name)
		}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		text, err := entry{e.name, e.place, item}.text()
		if texts[i] = text; err != nil {
			return nil, err
		}
	}
	return texts, nil
}
