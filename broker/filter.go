package broker

import (
	"fmt"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

// CheckFilter reports, as a [lanemq.ErrInvalid], why a node would refuse a
// filter. The client cannot tell, because it links no CEL.
func CheckFilter(f lanemq.Filter) error {
	if _, refusal := filter.Compile(&wire.Filter{KeyPattern: f.KeyPattern, Mqtt: f.MQTT, Expression: f.Expression}); refusal != nil {
		return fmt.Errorf("%w: %s", lanemq.ErrInvalid, refusal.GetReason())
	}
	return nil
}
