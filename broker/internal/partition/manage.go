package partition

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxPausedKeys refuses to pause more.
const maxPausedKeys = 10_000

// Manage takes an operator's command on a group. from is the offset of its
// position, if it has one. It returns how many messages it resolved or dropped.
func (p *Partition) Manage(request *wire.ManageGroupRequest, from uint64) (uint64, *wire.Error) {
	if cfg := request.GetCreate(); cfg != nil {
		g, err := p.ensureGroup(request.GetGroup(), cfg, from)
		if err == nil {
			p.setPolicy(g, cfg.GetFailurePolicy())
			p.setLimits(g, cfg.GetLimits())
		}
		return 0, err
	}
	g, err := p.findGroup(request.GetGroup())
	if err != nil {
		return 0, err
	}
	switch command := request.GetCommand().(type) {
	case *wire.ManageGroupRequest_SetFailurePolicy:
		if err = cmp.Or(checkPolicy(command.SetFailurePolicy), p.checkUndeclared(g, command.SetFailurePolicy)); err == nil {
			p.setPolicy(g, command.SetFailurePolicy)
		}
		return 0, err
	case *wire.ManageGroupRequest_Seek:
		return p.seek(g, from), nil
	case *wire.ManageGroupRequest_Pause:
		return 0, p.pause(g, command.Pause)
	case *wire.ManageGroupRequest_Resolve:
		return p.resolve(g, command.Resolve)
	case *wire.ManageGroupRequest_Delete:
		if p.declared(g.GetName()) != nil {
			return 0, invalidf("group %s is declared, or is a route's; remove that first", g.GetName())
		}
		return p.deleteGroup(g, errGroupDeleted(g.GetName())), nil
	}
	return 0, invalidf("the request has no command that this broker knows")
}

func (p *Partition) findGroup(name string) (*group, *wire.Error) {
	if g := p.groups.byName[name]; g != nil {
		return g, nil
	}
	return nil, wire.Errorf(wire.Code_CODE_NOT_FOUND, "the topic has no group %.255q", name)
}

// ensureGroup makes a group that starts at from, or checks that the one there is agrees with cfg.
func (p *Partition) ensureGroup(name string, cfg *wire.GroupConfig, from uint64) (*group, *wire.Error) {
	if err := cmp.Or(wire.CheckName("group", name), checkPolicy(cfg.GetFailurePolicy())); err != nil {
		return nil, err
	}
	asked := plainFilter(cfg.GetFilter())
	if d := p.declared(name); d != nil && proto.Size(asked) == 0 {
		asked = plainFilter(d.GetConfig().GetFilter()) // its consumers need not repeat it
	}
	if g := p.groups.byName[name]; g != nil {
		switch has := g.GetConfig().GetFilter(); {
		case !proto.Equal(has, asked):
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "group %s has another filter, which cannot change: key pattern %q, MQTT %q, expression %q",
				name, has.GetKeyPattern(), has.GetMqtt(), has.GetExpression())
		case cfg.GetStrict() && !g.GetConfig().GetStrict():
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "group %s is not strict, and that cannot change", name)
		}
		return g, nil
	}
	_, err := filter.Compile(asked)
	switch err = cmp.Or(err, p.checkNewGroup(name)); {
	case err != nil:
		return nil, err
	case cfg.GetStrict() && p.cfg.Routing.Spread:
		return nil, invalidf("the topic is spread, so a group cannot be strict")
	case len(p.groups.all) >= p.cfg.MaxGroups:
		return nil, fullf("the topic has its limit of %d groups", p.cfg.MaxGroups)
	}
	stored := &wire.GroupConfig{Strict: cfg.GetStrict(), Filter: asked, FailurePolicy: changedPolicy(defaultPolicy(), cfg.GetFailurePolicy())}
	record := &journal.Group{Id: p.groups.incarnation + 1, Name: name, Config: stored}
	if _, latest := cfg.GetStart().GetKind().(*wire.Position_Latest); latest && !cfg.GetSkipRetained() && p.retained.len() > 0 {
		record.RetainedBefore = from
	}
	return p.move(record, from), nil
}

// CheckGroupConfig refuses what no topic would make a group with.
func CheckGroupConfig(cfg *wire.GroupConfig) *wire.Error {
	_, err := filter.Compile(cfg.GetFilter())
	return cmp.Or(err, checkPolicy(cfg.GetFailurePolicy()))
}

// plainFilter is never nil, and has no fields that this version does not know.
func plainFilter(f *wire.Filter) *wire.Filter {
	return &wire.Filter{KeyPattern: f.GetKeyPattern(), Mqtt: f.GetMqtt(), Expression: f.GetExpression()}
}

func (g *group) copyRecord() *journal.Group { return proto.CloneOf(g.Group) }

// changeGroup journals a change within an incarnation, and returns the new record.
func (p *Partition) changeGroup(g *group, change func(*journal.Group)) *journal.Group {
	record := g.copyRecord()
	if change(record); !proto.Equal(record, g.Group) {
		p.record(&journal.Record{Kind: &journal.Record_PutGroup{PutGroup: &journal.PutGroup{Group: record}}})
	}
	return record
}

// setPolicy changes no field that is declared.
func (p *Partition) setPolicy(g *group, change *wire.FailurePolicy) {
	policy := changedPolicy(changedPolicy(g.policy(), change), p.declared(g.GetName()).GetConfig().GetFailurePolicy())
	p.changeGroup(g, func(record *journal.Group) { record.Config.FailurePolicy = policy })
}

func (p *Partition) checkUndeclared(g *group, change *wire.FailurePolicy) *wire.Error {
	asked := changedPolicy(g.policy(), change)
	if !proto.Equal(asked, changedPolicy(asked, p.declared(g.GetName()).GetConfig().GetFailurePolicy())) {
		return invalidf("that part of group %s's failure policy is declared; change it in the settings", g.GetName())
	}
	return nil
}

func (p *Partition) pause(g *group, command *wire.Pause) *wire.Error {
	defer g.wakeOne()
	key, paused := command.GetKey(), command.GetPaused()
	record := &journal.PausedKey{Group: g.GetId(), Key: key}
	switch err := wire.CheckKey(key); {
	case err != nil:
		return err
	case command.Key == nil:
		p.changeGroup(g, func(record *journal.Group) { record.Paused = paused })
	case paused == g.pausedKeys[key]:
	case !paused:
		p.record(&journal.Record{Kind: &journal.Record_ResumeKey{ResumeKey: record}})
	case len(g.pausedKeys) >= maxPausedKeys:
		return fullf("group %s has its limit of %d paused keys", g.GetName(), maxPausedKeys)
	default:
		p.record(&journal.Record{Kind: &journal.Record_PauseKey{PauseKey: record}})
	}
	return nil
}

func errGroupDeleted(name string) *wire.Error {
	return wire.Errorf(wire.Code_CODE_NOT_FOUND, "group %s has been deleted", name)
}

func (p *Partition) deleteGroup(g *group, reason *wire.Error) (dropped uint64) {
	g.awaited++ // for good
	g.call()
	for _, id := range sortedIDs(g.members) {
		p.removeMember(g, g.members[id], reason)
	}
	p.timers.cancel(g.idleTimer)
	dropped = uint64(g.owed)
	p.forgetBehind(g)
	p.recordConfirms()
	p.record(&journal.Record{Kind: &journal.Record_DeleteGroup{DeleteGroup: g.GetId()}})
	return dropped
}
