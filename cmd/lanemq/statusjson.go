package main

import (
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

type clusterJSON struct {
	ID             uuid.UUID       `json:"id"`
	Nodes          []nodeJSON      `json:"nodes"`
	Stores         []storeJSON     `json:"stores"`
	Partitions     int             `json:"partitions"`
	WithoutPrimary int             `json:"without_primary"`
	Listed         []placementJSON `json:"listed"`
}

type nodeJSON struct {
	ID         uuid.UUID `json:"id"`
	Addr       string    `json:"addr"`
	Leader     bool      `json:"leader"`
	Draining   bool      `json:"draining"`
	Partitions int       `json:"partitions"`
}

type storeJSON struct {
	ID         uuid.UUID `json:"id,omitzero"`
	Name       string    `json:"name"`
	Partitions int       `json:"partitions"`
	Copies     int       `json:"copies"`
	Problem    string    `json:"problem,omitempty"`
}

type placementJSON struct {
	Topic     string    `json:"topic"`
	Partition int       `json:"partition"`
	Primary   uuid.UUID `json:"primary,omitzero"`
	Store     uuid.UUID `json:"store"`
}

// toClusterJSON lists all partitions, or those with no primary.
func toClusterJSON(status lanemq.ClusterStatus, topics []lanemq.TopicInfo, all bool) clusterJSON {
	c := clusterJSON{ID: status.ID, Nodes: []nodeJSON{}, Stores: []storeJSON{}, Listed: []placementJSON{}}
	for _, node := range status.Nodes {
		c.Nodes = append(c.Nodes, nodeJSON(node))
	}
	for _, store := range status.Stores {
		c.Stores = append(c.Stores, storeJSON(store))
	}
	for _, topic := range topics {
		c.Partitions, c.WithoutPrimary = c.Partitions+len(topic.Partitions), c.WithoutPrimary+withoutPrimary(topic)
		for i, p := range topic.Partitions {
			if all || p.Node == uuid.Nil {
				c.Listed = append(c.Listed, placementJSON{topic.Name, i, p.Node, p.Store})
			}
		}
	}
	return c
}

type lanesJSON struct {
	Group     groupJSON     `json:"group"`
	Blocked   []blockedJSON `json:"blocked"`
	ByBacklog []keyJSON     `json:"by_backlog"`
	ByRate    []keyJSON     `json:"by_rate"`
}

type keyJSON struct {
	Key     string  `json:"key"`
	Backlog int     `json:"backlog"`
	Rate    float64 `json:"published_per_second"`
	Lanes   int     `json:"lanes"`
	Workers int     `json:"workers"`
}

type blockedJSON struct {
	Key           string             `json:"key"`
	SubKey        string             `json:"sub_key"`
	Reason        lanemq.BlockReason `json:"reason"`
	Backlog       int                `json:"backlog"`
	At            string             `json:"at"`
	Attempts      int                `json:"attempts"`
	LastError     string             `json:"last_error,omitempty"`
	Since         time.Time          `json:"since,omitzero"`
	RetryAt       time.Time          `json:"retry_at,omitzero"`
	Holder        string             `json:"holder,omitempty"`
	Transaction   uuid.UUID          `json:"transaction,omitzero"`
	ProducerGroup string             `json:"producer_group,omitempty"`
	Barrier       string             `json:"barrier,omitempty"`
}

func toLanesJSON(group string, state lanemq.GroupStatus, report lanemq.LanesReport) lanesJSON {
	keys := func(list []lanemq.KeyStatus) []keyJSON {
		objects := make([]keyJSON, len(list))
		for i, k := range list {
			objects[i] = keyJSON(k)
		}
		return objects
	}
	return lanesJSON{toGroupJSON(group, state), toBlockedJSON(report.Blocked), keys(report.ByBacklog), keys(report.ByRate)}
}

func toBlockedJSON(lanes []lanemq.BlockedLane) []blockedJSON {
	blocked := make([]blockedJSON, len(lanes))
	for i, l := range lanes {
		blocked[i] = blockedJSON{
			Key: l.Key, SubKey: l.SubKey, Reason: l.Reason, Backlog: l.Backlog, At: showLocation(l.Location), Attempts: l.Attempts, LastError: l.LastError,
			Since: l.Since.UTC(), RetryAt: l.RetryAt.UTC(), Holder: l.Holder, Transaction: l.Transaction, ProducerGroup: l.ProducerGroup,
		}
		if l.Reason == lanemq.BlockedBarrier {
			blocked[i].Barrier = showLocation(lanemq.Location{Partition: l.Partition, Offset: l.Barrier})
		}
	}
	return blocked
}
