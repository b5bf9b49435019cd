package lanemq

import (
	"cmp"
	"context"

	"github.com/lanemq/lanemq/internal/wire"
)

// Route has the broker copy a topic's messages to another, from when it is made.
// Several from one topic are a composite destination, and one to an audit topic
// is a wire-tap. A copy keeps its ID, keys, metadata and Retain.
//
// It reads as the group "route:" + Name, which [Admin.Group] manages like any
// other. Each message is copied once and in its lane's order, unless an
// interrupted copy is resumed only after the dedup window of To has passed.
type Route struct {
	Name     string
	From, To string
	Filter   Filter
}

// PutRoute makes a route, and its topics if need be. It succeeds if the same
// route exists, fails with [ErrExists] if another has its name, and with
// [ErrInvalid] if it would close a cycle. A broker may have 1,000.
func (a *Admin) PutRoute(ctx context.Context, route Route) error {
	from, fromErr := topicName(route.From)
	to, toErr := topicName(route.To)
	if err := cmp.Or(checkRouteName(route.Name), fromErr, toErr, route.Filter.check()); err != nil {
		return err
	}
	request := &wire.PutRouteRequest{Route: &wire.Route{Name: route.Name, From: from, To: to, Filter: route.Filter.toWire()}}
	_, err := ask(ctx, a.client, request, wire.AdminServiceClient.PutRoute)
	return err
}

// DeleteRoute deletes a route, if there is one, and gives up what it has yet to copy.
func (a *Admin) DeleteRoute(ctx context.Context, name string) error {
	if err := checkRouteName(name); err != nil {
		return err
	}
	_, err := ask(ctx, a.client, &wire.DeleteRouteRequest{Name: name}, wire.AdminServiceClient.DeleteRoute)
	return err
}

// Routes lists, by name, the routes from or to a topic that the user administers.
func (a *Admin) Routes(ctx context.Context) (routes []Route, _ error) {
	response, err := ask(ctx, a.client, &wire.ListRoutesRequest{}, wire.AdminServiceClient.ListRoutes)
	for _, r := range response.GetRoutes() {
		routes = append(routes, Route{Name: r.GetName(), From: wire.ShortTopic(r.GetFrom()), To: wire.ShortTopic(r.GetTo()), Filter: toFilter(r.GetFilter())})
	}
	return routes, err
}

func checkRouteName(name string) error {
	if refusal := wire.CheckName("route", name); refusal != nil {
		return fromWire(refusal)
	}
	return nil
}
