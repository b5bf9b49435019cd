package postgres_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/certs/certtest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestAClientCertificateIsSentToEveryHost(t *testing.T) {
	t.Parallel()
	url, files := testenv.ReplicatedPostgres(t, 0).URL(), certtest.New(t)
	db := connect(t, url)
	for setting, path := range map[string]string{"ssl_cert_file": files.Cert, "ssl_key_file": files.Key, "ssl_ca_file": files.CA} {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		// The server writes them, since it may run as another user.
		db.exec(fmt.Sprintf("COPY (SELECT '%s') TO PROGRAM 'umask 077; base64 -d >%s'", base64.StdEncoding.EncodeToString(content), setting),
			fmt.Sprintf("ALTER SYSTEM SET %s = '%[1]s'", setting))
	}
	db.set("ssl", "on")

	down := proxy.Start(t, hostPattern.FindString(url))
	down.Refuse()
	url = strings.Replace(url, "sslmode=disable", "sslmode=verify-full&sslrootcert="+files.CA+"&sslcert="+files.Cert+"&sslkey="+files.Key, 1)
	for name, before := range map[string]string{"only": "", "second": down.Addr() + ",", "third": down.Addr() + "," + down.Addr() + ","} {
		open(t, hostPattern.ReplaceAllString(url, before+"$0")+"&application_name="+name)
		assert.Equal(t, 1, db.number(`SELECT every(client_dn IS NOT DISTINCT FROM '/CN=localhost')::integer
			FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
			WHERE datname = current_database() AND application_name = '`+name+`'`), "the %s host", name)
	}
}
