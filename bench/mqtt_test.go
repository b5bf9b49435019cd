package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMQTTDevicesAreEachReached(t *testing.T) {
	figures := runTiny(t, "-workloads=mqtt-devices")
	assertPositive(t, figures, "5 devices, node's peak MiB once subscribed", "5 devices, node's peak MiB after a message to each")
}

func TestMQTTUnmatchedIsComparedWithNone(t *testing.T) {
	figures := runTiny(t, "-workloads=mqtt-unmatched")
	for _, load := range mqttLoads {
		with, without := "5 subscriptions, "+load.name, "0 subscriptions, "+load.name
		assertPositive(t, figures, with+", acked a second", without+", acked a second")
		assert.InEpsilon(t, figures[with+", acked a second"]/figures[without+", acked a second"], figures[with+", ratio to none"], 1e-9)
	}
}

func TestMQTTRateIsComparedWithTheBetterMosquitto(t *testing.T) {
	figures := runTiny(t, "-workloads=mqtt-rate")
	for _, load := range mqttLoads {
		own := load.name + ", lanemq-mqtt, fsync before PUBACK, received a second"
		nagle, noDelay := load.name+", mosquitto, memory only, received a second", load.name+", mosquitto-nodelay, memory only, received a second"
		assertPositive(t, figures, own, nagle, noDelay)
		assert.InEpsilon(t, figures[own]/max(figures[nagle], figures[noDelay]), figures[load.name+", ratio to the better Mosquitto"], 1e-9)
	}
}
