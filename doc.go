// Package lanemq is the client of LaneMQ, a message broker for order services.
//
// A [Client] is a connection to the broker. From it come a [Producer], which
// publishes messages and prepares halves, a [Consumer], which runs a handler
// as a member of a group, a [Puller], which takes messages when asked, and an [Admin].
//
// Messages with the same key are handled one after another, in the order in
// which they were stored, and no key waits for another. Delivery is at least
// once. Packages txn and outbox tie messages to a database transaction, package dedup
// makes a handler's effects happen once, and package lanemill offers all of
// it as a Watermill Pub/Sub.
package lanemq
