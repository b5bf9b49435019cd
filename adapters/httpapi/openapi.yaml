openapi: 3.0.3
info:
  title: LaneMQ
  version: "1"
  description: |
    Publish, prepare and pull messages over HTTP. Any request may go to any node, whichever gave the handle or receipt.
    An unknown parameter or field is refused. A duration has a unit: 500ms, 30s, 1h30m.
servers:
  - url: /
security:
  - token: []
  - {}
paths:
  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: This description
      security: []
      responses:
        "200":
          description: The description
          content:
            application/yaml:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}

  /v1/topics/{topic}/messages:
    parameters:
      - $ref: "#/components/parameters/topic"
    post:
      operationId: publish
      summary: Publish one message, whose payload is the body
      parameters: &publish
        - $ref: "#/components/parameters/idempotencyKey"
        - {name: key, in: query, schema: {type: string}, description: What the message is ordered by.}
        - {name: sub_key, in: query, schema: {type: string}, description: A finer part of the key.}
        - {name: id, in: query, schema: {type: string}, description: By default a new UUID.}
        - {name: delay, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: At most 366 days.}
        - {name: due_at, in: query, schema: {type: string, format: date-time}, description: In place of delay.}
        - {name: retain, in: query, schema: {type: boolean}, description: Makes it its key's retained message.}
        - name: metadata
          in: query
          description: NAME=VALUE, once for each entry.
          schema: {type: array, items: {type: string}}
      requestBody: &payload
        description: Any bytes, at most 4 MiB. The Content-Type is not stored.
        content:
          "*/*": {}
      responses: &published
        "200":
          description: The message is on disk, or is a duplicate.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Ack"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "408": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "415": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{domain}/{topic}/messages:
    parameters:
      - $ref: "#/components/parameters/domain"
      - $ref: "#/components/parameters/topic"
    post:
      operationId: publishInDomain
      summary: Publish one message to a topic of a domain
      parameters: *publish
      requestBody: *payload
      responses: *published

  /v1/messages:
    post:
      operationId: publishMany
      summary: Publish many messages
      description: |
        If one is invalid, none is sent. Otherwise each is stored or refused on its own, but never after an earlier one
        of its key was refused. The problem then has acks. With an Idempotency-Key, repeat the whole list and never a part.
      parameters:
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        required: true
        description: At most 8 MiB, nested at most 64 deep.
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [messages]
              properties:
                messages: {$ref: "#/components/schemas/Messages"}
      responses:
        "200":
          description: Every message is on disk, or is a duplicate.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [acks]
                properties:
                  acks: {type: array, items: {$ref: "#/components/schemas/Ack"}}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "408": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "415": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/transactions:
    post:
      operationId: prepare
      summary: Store half messages
      description: |
        Each holds its place in its lane, unseen, until the transaction is decided. After any problem, do not commit
        the work that the messages belong to; roll back with the problem's handle, if it has one.
      parameters:
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        required: true
        description: At most 8 MiB, nested at most 64 deep.
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [producer_group, messages]
              properties:
                producer_group: {type: string, description: Whom to ask if no decision comes.}
                id: {type: string, format: uuid, description: By default a new one. It can be prepared only once.}
                database: {type: string, format: uuid, description: Comes back in check-backs.}
                messages: {$ref: "#/components/schemas/Messages"}
      responses:
        "200":
          description: The halves are on disk.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [id, handle]
                properties:
                  id: {type: string, format: uuid}
                  handle: {type: string}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "408": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "415": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/transactions/{handle}/commit:
    parameters:
      - $ref: "#/components/parameters/handle"
    post:
      operationId: commit
      summary: Make a transaction's messages visible
      responses: &decided
        "204": {description: The decision is on disk. A repeat gets the same answer.}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/transactions/{handle}/rollback:
    parameters:
      - $ref: "#/components/parameters/handle"
    post:
      operationId: rollback
      summary: Discard a transaction's messages
      responses: *decided

  /v1/producer-groups/{group}/check-backs:
    parameters:
      - $ref: "#/components/parameters/group"
    post:
      operationId: pollCheckBacks
      summary: Wait for questions about undecided halves
      description: Answer each by a commit or a rollback with its handle. One that gets neither is asked again.
      parameters:
        - {name: wait, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: From 1s to 1m. By default 20s.}
      responses:
        "200":
          description: The questions. There are none if the wait has passed, or the node is draining.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [check_backs]
                properties:
                  check_backs: {type: array, maxItems: 16, items: {$ref: "#/components/schemas/CheckBack"}}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}

  /v1/topics/{topic}/groups/{group}/pull:
    parameters:
      - $ref: "#/components/parameters/topic"
      - $ref: "#/components/parameters/group"
    post:
      operationId: pull
      summary: Wait for runs, and borrow them
      description: A run is the next few messages of one lane. The lane waits until its receipt is answered or times out.
      parameters: &pull
        - {name: wait, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: From 0s to 1m. By default 20s.}
        - $ref: "#/components/parameters/timeout"
        - {name: runs, in: query, schema: {type: integer, minimum: 1, maximum: 256, default: 1}, description: The most runs.}
        - name: batch_size
          in: query
          description: The most messages in a run.
          schema: {type: integer, minimum: 1, maximum: 1024, default: 1}
        - name: encoding
          in: query
          description: The form of payloads. One that is not JSON comes as text, and one that is not UTF-8 as base64.
          schema: {type: string, enum: [text, json, base64], default: text}
        - name: priority
          in: query
          description: The caller gets nothing while the group has a consumer with a higher one.
          schema: {type: integer, format: int32, default: 0}
        - {name: name, in: query, schema: {type: string}, description: Tells an operator who holds a lane.}
        - {name: must_exist, in: query, schema: {type: boolean}, description: Answers 404 rather than make the topic or group.}
        - {name: start, in: query, schema: {type: string, enum: [earliest, latest], default: earliest}, description: For a new group.}
        - {name: strict, in: query, schema: {type: boolean}, description: For a new group. It ignores sub-keys.}
        - {name: key_pattern, in: query, schema: {type: string}, description: For a new group. A key in which * matches any text.}
        - {name: mqtt_filter, in: query, schema: {type: string}, description: For a new group. An MQTT topic filter on keys.}
        - {name: filter, in: query, schema: {type: string}, description: For a new group. A CEL expression.}
        - {name: max_attempts, in: query, schema: {type: integer, minimum: 1}, description: For a new group. By default no limit.}
        - {name: on_limit, in: query, schema: {type: string, enum: [hold, dead], default: hold}, description: For a new group.}
      responses: &pulled
        "200":
          description: The runs. There are none if the wait has passed, or the node is draining.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [runs]
                properties:
                  runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}

  /v1/topics/{domain}/{topic}/groups/{group}/pull:
    parameters:
      - $ref: "#/components/parameters/domain"
      - $ref: "#/components/parameters/topic"
      - $ref: "#/components/parameters/group"
    post:
      operationId: pullInDomain
      summary: Wait for runs of a topic of a domain, and borrow them
      parameters: *pull
      responses: *pulled

  /v1/receipts/{receipt}/confirm:
    parameters:
      - $ref: "#/components/parameters/receipt"
    post:
      operationId: confirm
      summary: Say that a run has been handled
      parameters:
        - name: handled
          in: query
          description: Confirms only this many, from the start of the run. The others stay the caller's.
          schema: {type: integer, minimum: 1, maximum: 1024}
      responses: &settled
        "204": {description: It is on disk. A repeat within a minute gets the same answer.}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Problem"}
        "410": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/RetryLater"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/RetryLater"}

  /v1/receipts/{receipt}/nack:
    parameters:
      - $ref: "#/components/parameters/receipt"
    post:
      operationId: nack
      summary: Say that a run's first unconfirmed message has failed, and give back the others
      parameters:
        - $ref: "#/components/parameters/handled"
        - {name: reason, in: query, schema: {type: string}, description: The broker keeps the first 1 KiB.}
        - {name: retry_after, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: In place of the group's backoff.}
        - {name: permanent, in: query, schema: {type: boolean}, description: As if the attempt limit had been reached.}
      responses: *settled

  /v1/receipts/{receipt}/release:
    parameters:
      - $ref: "#/components/parameters/receipt"
    post:
      operationId: release
      summary: Give a run back, and count no attempt
      parameters:
        - $ref: "#/components/parameters/handled"
      responses: *settled

  /v1/receipts/{receipt}/extend:
    parameters:
      - $ref: "#/components/parameters/receipt"
    post:
      operationId: extend
      summary: Start a run's timeout again
      parameters:
        - $ref: "#/components/parameters/timeout"
      responses: *settled

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: A user's token. A broker that does not authenticate needs none.}

  parameters:
    domain: {name: domain, in: path, required: true, schema: {type: string}, description: With its tier if it has one., example: shop~dev}
    topic: {name: topic, in: path, required: true, schema: {type: string}, example: orders}
    group: {name: group, in: path, required: true, schema: {type: string}, example: billing}
    handle: {name: handle, in: path, required: true, schema: {type: string}, description: From a prepare or a check-back.}
    receipt: {name: receipt, in: path, required: true, schema: {type: string}, description: From a pull.}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      description: The dedup ID. In a list, a message without its own gets the key, a number sign and its index from 0.
      schema: {type: string, minLength: 1}
    timeout:
      name: timeout
      in: query
      description: How long from now the run is the caller's, from 200ms to 12h. By default 30s. It then counts as a failed attempt.
      schema: {$ref: "#/components/schemas/Duration"}
    handled:
      name: handled
      in: query
      description: First confirms this many, from the start of the run.
      schema: {type: integer, minimum: 0, maximum: 1024}

  responses:
    Problem:
      description: The code says what to do.
      content: &problem
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unauthenticated:
      description: The token is missing, wrong or revoked.
      headers:
        WWW-Authenticate: {required: true, schema: {type: string}}
      content: *problem
    RetryLater:
      description: Repeat the request, which publishes no message twice. Give a prepare that had its own ID a new one.
      headers:
        Retry-After: {required: true, description: In seconds., schema: {type: integer, minimum: 1}}
      content: *problem
    UnknownOutcome:
      description: The request may have taken effect. Repeat a decision, or a publish that has an Idempotency-Key.
      content: *problem

  schemas:
    Duration: {type: string, example: 30s}
    Metadata: {type: object, additionalProperties: {type: string}}
    MetadataBase64:
      description: The entries that are not UTF-8, each with its name and value in base64.
      type: object
      additionalProperties: {type: string, format: byte}
    AnyJSON:
      description: Any value. It is stored as it was written, and delivered without the space between its tokens.
      nullable: true
    Messages:
      type: array
      minItems: 1
      maxItems: 1000
      items: {$ref: "#/components/schemas/Message"}
    Message:
      type: object
      additionalProperties: false
      required: [topic]
      oneOf: &onePayload
        - required: [text]
        - required: [json]
        - required: [base64]
      properties:
        topic: {type: string, description: "orders, shop~dev/orders or lane://shop~dev/orders."}
        id: {type: string}
        key: {type: string}
        sub_key: {type: string}
        dedup_id: {type: string}
        delay: {$ref: "#/components/schemas/Duration"}
        due_at: {type: string, format: date-time}
        retain: {type: boolean}
        metadata: {$ref: "#/components/schemas/Metadata"}
        metadata_base64: {$ref: "#/components/schemas/MetadataBase64"}
        text: {type: string}
        json: {$ref: "#/components/schemas/AnyJSON"}
        base64: {type: string, format: byte}
    Ack:
      type: object
      additionalProperties: false
      required: [id, partition, offset, duplicate]
      properties:
        id: {type: string}
        partition: {type: integer}
        offset: {type: integer, format: int64}
        duplicate: {type: boolean, description: It was not stored again. The partition and offset are the original's.}
    Refusal:
      type: object
      additionalProperties: false
      required: [id, error]
      properties:
        id: {type: string}
        error: {$ref: "#/components/schemas/Problem"}
    Run:
      type: object
      additionalProperties: false
      required: [receipt, messages]
      properties:
        receipt: {type: string}
        messages: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Delivery"}}
    Delivery:
      type: object
      additionalProperties: false
      required: [topic, id, partition, offset, attempt]
      oneOf: *onePayload
      properties:
        topic: {type: string}
        id: {type: string}
        key: {type: string}
        sub_key: {type: string}
        partition: {type: integer}
        offset: {type: integer, format: int64}
        attempt: {type: integer, minimum: 1}
        retained: {type: boolean, description: It is from before the group began.}
        metadata: {$ref: "#/components/schemas/Metadata"}
        metadata_base64: {$ref: "#/components/schemas/MetadataBase64"}
        text: {type: string}
        json: {$ref: "#/components/schemas/AnyJSON"}
        base64: {type: string, format: byte}
    CheckBack:
      description: A transaction is asked about once for each of its partitions. The keys are those of its first message there.
      type: object
      additionalProperties: false
      required: [id, topic, partition, handle]
      properties:
        id: {type: string, format: uuid}
        database: {type: string, format: uuid}
        topic: {type: string}
        partition: {type: integer}
        key: {type: string}
        sub_key: {type: string}
        restored: {type: boolean, description: "It comes from a backup or an import, so a missing marker is no reason to roll back."}
        handle: {type: string, description: Decides the half in this partition.}
    Problem:
      type: object
      additionalProperties: false
      required: [title, status, code, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        code:
          type: string
          enum: [invalid, unauthenticated, denied, forbidden, no-route, not-found, wrong-method, slow-request, exists, decided,
            duplicate, partly-stored, behind-refused, lease-lost, too-large, unsupported, full, corrupt, internal, unavailable,
            unknown-outcome]
        detail: {type: string}
        acks:
          description: After a publish of many, one for each message.
          type: array
          items:
            oneOf:
              - $ref: "#/components/schemas/Ack"
              - $ref: "#/components/schemas/Refusal"
        handle: {type: string, description: After a prepare that may have stored some halves.}
