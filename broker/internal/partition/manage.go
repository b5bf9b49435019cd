package partition

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// Past these, a command is refused as full.
const (
	maxGroups     = 10_000
	maxPausedKeys = 10_000
)

// Manage takes an operator's command on a group. from is the offset of its
// position, if it has one. It returns how many messages it resolved or dropped.
func (p *Partition) Manage(request *wire.ManageGroupRequest, from uint64) (uint64, *wire.Error) {
	if cfg := request.GetCreate(); cfg != nil {
		g, err := p.ensureGroup(request.GetGroup(), cfg, from)
		if err == nil {
			p.setPolicy(g, cfg.GetFailurePolicy())
		}
		return 0, err
	}
	g, err := p.findGroup(request.GetGroup())
	if err != nil {
		return 0, err
	}
	switch command := request.GetCommand().(type) {
	case *wire.ManageGroupRequest_SetFailurePolicy:
		if err = checkPolicy(command.SetFailurePolicy); err == nil {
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
		return p.deleteGroup(g), nil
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
	asked := &wire.Filter{KeyPattern: cfg.GetFilter().GetKeyPattern(), Expression: cfg.GetFilter().GetExpression()}
	if g := p.groups.byName[name]; g != nil {
		switch has := g.GetConfig().GetFilter(); {
		case !proto.Equal(has, asked):
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "group %s has another filter, which cannot change: key pattern %q, expression %q",
				name, has.GetKeyPattern(), has.GetExpression())
		case cfg.GetStrict() && !g.GetConfig().GetStrict():
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "group %s is not strict, and that cannot change", name)
		}
		return g, nil
	}
	switch _, err := filter.Compile(asked); {
	case err != nil:
		return nil, err
	case cfg.GetStrict() && p.cfg.Routing.Spread:
		return nil, invalidf("the topic is spread, so a group cannot be strict")
	case len(p.groups.all) >= maxGroups:
		return nil, fullf("the topic has its limit of %d groups", maxGroups)
	}
	stored := &wire.GroupConfig{Strict: cfg.GetStrict(), Filter: asked, FailurePolicy: changedPolicy(defaultPolicy(), cfg.GetFailurePolicy())}
	return p.move(&journal.Group{Id: p.groups.incarnation + 1, Name: name, Config: stored}, from), nil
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

func (p *Partition) setPolicy(g *group, change *wire.FailurePolicy) {
	p.changeGroup(g, func(record *journal.Group) { record.Config.FailurePolicy = changedPolicy(g.policy(), change) })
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

func (p *Partition) deleteGroup(g *group) (dropped uint64) {
	g.awaited++ // for good
	for _, id := range sortedIDs(g.members) {
		p.removeMember(g, g.members[id], errGroupDeleted(g.GetName()))
	}
	dropped = uint64(g.owed)
	p.forgetBehind(g)
	p.recordConfirms()
	p.record(&journal.Record{Kind: &journal.Record_DeleteGroup{DeleteGroup: g.GetId()}})
	return dropped
}
