// Package outbox sends messages if and only if a database transaction commits,
// whether or not the broker is up.
//
// [Outbox.Add] writes them to a table in the caller's transaction, as any
// language can with an INSERT. A [Relay] publishes the rows, each key's in
// order, and then deletes them.
//
// It works with pgx, and with database/sql on PostgreSQL and SQLite.
package outbox
