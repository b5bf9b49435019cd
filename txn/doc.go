// Package txn sends messages if and only if a SQL transaction commits.
//
// [Run] is the whole recipe, so there is no checker to write:
//
//  1. It begins a transaction and runs your function, which writes rows and
//     adds messages.
//  2. It inserts a marker row, and then prepares the messages as halves. Your
//     row locks are still held, which makes lane order equal commit order.
//  3. It commits the database, and then the halves, in the background.
//
// If the process dies on the way, the broker asks any [Producer] of the same
// group, and the marker gives the answer.
//
// It works with pgx, and with database/sql on PostgreSQL and SQLite.
package txn
