// Package mqtt serves MQTT 3.1.1 and 5 from a LaneMQ broker, over TCP and
// WebSocket. It is a client of the broker and keeps its sessions there, so a
// device may come back to any server that has the same broker.
//
// A message's MQTT topic is its key, and [Config.Routes] picks its LaneMQ topic.
// docs/mqtt.md is the manual.
package mqtt
