package mqtt

import "github.com/prometheus/client_golang/prometheus"

// Collector returns the server's [Stats] as Prometheus metrics, to be registered.
func (s *Server) Collector() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		stats := s.Stats()
		connections := prometheus.NewDesc("lanemq_mqtt_connections", "MQTT connections that are open.", nil, nil)
		out <- prometheus.MustNewConstMetric(connections, prometheus.GaugeValue, float64(stats.Connections))
		count := func(name string, value uint64, help string) {
			desc := prometheus.NewDesc("lanemq_mqtt_"+name+"_total", help, nil, nil)
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value))
		}
		count("connects", stats.Connects, "Connections that were accepted.")
		count("turned_away", stats.TurnedAway, "Connections that were closed at the limit on them.")
		count("unauthenticated", stats.Unauthenticated, "Connections that were refused for their credentials.")
		count("revoked", stats.Revoked, "Connections that were ended because their token or rights changed.")
		count("protocol_errors", stats.ProtocolErrors, "Connections that were ended for breaking the protocol.")
		count("published", stats.Published, "Devices' messages that were stored, or were duplicates.")
		count("refused", stats.Refused, "Devices' messages that were not stored, or may not have been.")
		count("wills", stats.Wills, "Wills that were stored.")
		count("sent", stats.Sent, "Messages that went to devices.")
		count("skipped", stats.Skipped, "Messages not sent because their key is no MQTT topic of theirs.")
		count("expired", stats.Expired, "Messages not sent because they had expired.")
		count("oversized", stats.Oversized, "Messages not sent because they were too large for the device.")
		count("sessions_ended", stats.SessionsEnded, "Sessions that passed a backlog limit.")
		count("sessions_curtailed", stats.SessionsCurtailed, "Sessions that lost messages with a right of their user's, or with the user.")
	})
}
