// Package lanemill is LaneMQ's adapter for Watermill.
//
// A message's key, from its metadata or a [KeyFunc], names its lane. The
// [Subscriber] hands over one message of a lane at a time, and several lanes
// at once, so handlers keep each key's order with no locking of their own.
package lanemill
