// Package dedup gives handlers exactly-once effects.
//
// The broker delivers at least once. An [Inbox] writes each message's group,
// topic and ID in the same SQL transaction as the handler's own rows, so a
// message that comes again finds its entry exactly if its effect is there too.
//
// A [Guard] is for effects outside the database, such as a payment call. It lets
// one worker at a time try, and remembers that one has succeeded.
//
// Both work with pgx, and with database/sql on PostgreSQL and SQLite. Package
// redisguard puts a guard on Redis.
package dedup
