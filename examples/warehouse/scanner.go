package main

import (
	"context"
	"encoding/json"
	"fmt"

	paho "github.com/eclipse/paho.mqtt.golang"
)

type scan struct {
	// Number counts a scanner's scans, from 1.
	Number int    `json:"number"`
	Parcel string `json:"parcel"`
}

// scanParcels is a device: an ordinary MQTT client that knows nothing of LaneMQ.
func scanParcels(ctx context.Context, addr, name string) error {
	// With a session that lasts and QoS 2, a scan that is sent again is stored once.
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + addr).SetClientID(name).SetCleanSession(false))
	if err := await(ctx, client.Connect()); err != nil {
		return fmt.Errorf("%s cannot connect: %w", name, err)
	}
	defer client.Disconnect(1000)
	for n := 1; n <= scansEach; n++ {
		payload, err := json.Marshal(scan{Number: n, Parcel: fmt.Sprintf("%s-%03d", name, n)})
		if err == nil {
			err = await(ctx, client.Publish("scanners/"+name+"/scans", 2, false, payload))
		}
		if err != nil {
			return fmt.Errorf("%s cannot send scan %d: %w", name, n, err)
		}
	}
	return nil
}

func await(ctx context.Context, token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return ctx.Err()
	}
}
