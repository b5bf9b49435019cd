// Package dedup gives handlers exactly-once effects.
//
// The broker delivers at least once. An [Inbox] writes each message's group,
// topic and ID in the same SQL transaction as the handler's own rows, so a
// message that comes again finds its entry exactly if its effect is there too.
//
// It works with pgx, and with database/sql on PostgreSQL and SQLite.
package dedup
