package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// edit is what flags or a file say about a domain's or a topic's settings.
// Whatever it does not name stays as it is.
type edit struct {
	fields []assignment
	groups []groupEdit
}

// assignment gives a field a value, in the text that its flag takes.
type assignment struct{ name, text string }

type groupEdit struct {
	name   string
	fields []assignment
	// undeclare takes the declaration away.
	undeclare bool
	place     place
}

func assign(fields *pflag.FlagSet, assignments []assignment) error {
	for _, a := range assignments {
		if err := fields.Lookup(a.name).Value.Set(a.text); err != nil {
			return err
		}
	}
	return nil
}

// onto returns s with the edit made, or why a broker would refuse that.
func (e edit) onto(s lanemq.Settings, ofTopic bool) (lanemq.Settings, error) {
	if err := assign(settingFields(&s, ofTopic), e.fields); err != nil {
		return s, err
	}
	s.Groups = slices.Clone(s.Groups)
	for _, g := range e.groups {
		i := declaredIndex(s, g.name)
		if g.undeclare {
			if i >= 0 {
				s.Groups = slices.Delete(s.Groups, i, i+1)
			}
			continue
		}
		if i < 0 {
			i, s.Groups = len(s.Groups), append(s.Groups, lanemq.DeclaredGroup{Name: g.name})
		}
		if err := assign(groupFields(&s.Groups[i].GroupConfig), g.fields); err != nil {
			return s, err
		}
		if err := broker.CheckFilter(s.Groups[i].Filter); err != nil {
			return s, err
		}
	}
	return s, inFlagTerms(validate(s, ofTopic))
}

func validate(s lanemq.Settings, ofTopic bool) error {
	if ofTopic {
		return s.ValidateForTopic()
	}
	return s.ValidateForDomain()
}

func declaredIndex(s lanemq.Settings, name string) int {
	return slices.IndexFunc(s.Groups, func(g lanemq.DeclaredGroup) bool { return g.Name == name })
}

// over fills in what s leaves out, as the broker does from the level above.
func over(s, above lanemq.Settings) lanemq.Settings {
	fields := settingFields(&s, false)
	settingFields(&above, false).VisitAll(func(field *pflag.Flag) {
		if own, text := fields.Lookup(field.Name).Value, field.Value.String(); own.String() == "" && text != "" {
			_ = own.Set(text) // a field takes its own text
		}
	})
	s.Groups = slices.Clone(s.Groups)
	for _, g := range above.Groups {
		if declaredIndex(s, g.Name) < 0 {
			s.Groups = append(s.Groups, g)
		}
	}
	return s
}

// difference is one field's change. A side on which it has no value is empty.
type difference struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func compareFields(prefix string, from, to *pflag.FlagSet, unset string) (all []difference) {
	to.VisitAll(func(field *pflag.Flag) {
		if was, is := from.Lookup(field.Name).Value.String(), field.Value.String(); was != is {
			all = append(all, difference{prefix + field.Name, cmp.Or(was, unset), cmp.Or(is, unset)})
		}
	})
	return all
}

func compareSettings(from, to lanemq.Settings) []difference {
	const declared = "declared"
	all := compareFields("", settingFields(&from, false), settingFields(&to, false), inherit)
	for _, g := range to.Groups {
		var was lanemq.GroupConfig
		if i := declaredIndex(from, g.Name); i >= 0 {
			was = from.Groups[i].GroupConfig
		} else {
			all = append(all, difference{"groups." + g.Name, inherit, declared})
		}
		all = append(all, compareFields("groups."+g.Name+".", groupFields(&was), groupFields(&g.GroupConfig), "")...)
	}
	for _, g := range from.Groups {
		if declaredIndex(to, g.Name) < 0 {
			all = append(all, difference{"groups." + g.Name, declared, inherit})
		}
	}
	return all
}

// editFlags make an edit from the command line.
type editFlags struct {
	settings, group    *pflag.FlagSet
	declare, undeclare []string
}

func (f *editFlags) register(flags *pflag.FlagSet, ofTopic bool) {
	flags.SortFlags = false
	f.settings, f.group = settingFields(new(lanemq.Settings), ofTopic), groupFields(new(lanemq.GroupConfig))
	flags.AddFlagSet(f.settings)
	flags.StringSliceVar(&f.declare, "declare", nil, "have each topic make this `GROUP`, with the group flags below; repeat it for more")
	flags.StringSliceVar(&f.undeclare, "undeclare", nil, "take back a `GROUP`'s declaration; topics that have the group keep it")
	flags.AddFlagSet(f.group)
	f.group.Lookup("start").Usage = "where the group begins: earliest or latest"
	// Their variables are meant for others: LANEMQ_RETENTION for serve, LANEMQ_FILTER for consume.
	for _, fields := range []*pflag.FlagSet{f.settings, f.group} {
		fields.VisitAll(ignoreVariable)
	}
	ignoreVariable(flags.Lookup("declare"))
	ignoreVariable(flags.Lookup("undeclare"))
}

func (f *editFlags) edit() (edit, error) {
	e, groupFlags := edit{fields: given(f.settings, inherit)}, given(f.group, "")
	if len(groupFlags) > 0 && len(f.declare) == 0 {
		return e, fmt.Errorf("--%s is for a declared group, and needs --declare", groupFlags[0].name)
	}
	for _, name := range f.declare {
		e.groups = append(e.groups, groupEdit{name: name, fields: groupFlags})
	}
	for _, name := range f.undeclare {
		if slices.Contains(f.declare, name) {
			return e, errors.New("--declare and --undeclare name the same group")
		}
		e.groups = append(e.groups, groupEdit{name: name, undeclare: true})
	}
	return e, nil
}

// given lists the fields whose flags were given. unset is the text for one that is empty.
func given(fields *pflag.FlagSet, unset string) (all []assignment) {
	fields.VisitAll(func(field *pflag.Flag) {
		if field.Changed {
			all = append(all, assignment{field.Name, cmp.Or(field.Value.String(), unset)})
		}
	})
	return all
}
