package catalog

import (
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const routesKey = "routes"

// Routes is the entry of all routes. They share one, so that no two swaps can
// each add half of a cycle.
type Routes struct {
	Version uint64  `json:"-"`
	All     []Route `json:"all"` // by name
}

// Route copies one topic to another, both by their full names.
type Route struct {
	// ID tells it from earlier and later routes of its name.
	ID   uuid.UUID `json:"id"`
	Name string    `json:"name"`
	From string    `json:"from"`
	To   string    `json:"to"`

	KeyPattern string `json:"key_pattern,omitempty"`
	MQTT       string `json:"mqtt,omitempty"`
	Expression string `json:"expression,omitempty"`
}

// Group is the group that the route reads as.
func (r Route) Group() string { return wire.RouteGroupPrefix + r.Name }

// Filter is that group's.
func (r Route) Filter() *wire.Filter {
	return &wire.Filter{KeyPattern: r.KeyPattern, Mqtt: r.MQTT, Expression: r.Expression}
}

// Entry is the swap that stores r over the version that it was read at.
func (r Routes) Entry() Entry { return Entry{Key: routesKey, Version: r.Version, Value: encode(r)} }

// Touching returns a route from or to a topic, if there is one.
func (r Routes) Touching(topic string) (Route, bool) {
	if i := slices.IndexFunc(r.All, func(route Route) bool { return route.From == topic || route.To == topic }); i >= 0 {
		return r.All[i], true
	}
	return Route{}, false
}

// Path returns the topics along some routes from one to another, both included, or nil.
func (r Routes) Path(from, to string) []string {
	before := map[string]string{from: ""}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		for _, route := range r.All {
			if _, seen := before[route.To]; route.From == queue[0] && !seen {
				before[route.To], queue = route.From, append(queue, route.To)
			}
		}
	}
	if _, reached := before[to]; !reached {
		return nil
	}
	var path []string
	for topic := to; topic != ""; topic = before[topic] {
		path = append(path, topic)
	}
	slices.Reverse(path)
	return path
}

func (c *Catalog) putRoutes(e Entry) error {
	routes, err := decode[Routes](e)
	if err == nil {
		c.routes = Routes{Version: e.Version, All: routes.All}
		c.generation.Add(1)
	}
	return err
}

// Routes returns the entry, which must not be changed.
func (c *Catalog) Routes() Routes {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.routes
}
