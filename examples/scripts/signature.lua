-- A request that its sender has signed, with a timestamp and a nonce so that it cannot be sent twice.
--
-- X-Signature is the HMAC-SHA256, in hex, of these lines: the method, the path, the query, X-Timestamp, X-Nonce,
-- and the body's SHA-256 in hex. Each application's secret is in Redis, under `app:ID`.

local MAX_AGE = 300

local function refuse(message)
  return { status = 401, json = { code = 401, msg = message } }
end

---@type Filter
return function(request, chain)
  local app = request:header("X-App-Id")
  local timestamp = request:header("X-Timestamp")
  local nonce = request:header("X-Nonce")
  local signature = request:header("X-Signature")
  if not (app and timestamp and nonce and signature) then return refuse("the request is not signed") end
  if not timestamp:match("^%d+$") or math.abs(time.now() - tonumber(timestamp)) > MAX_AGE then
    return refuse("the timestamp is too far from now")
  end

  local secret = redis.call("GET", "app:" .. app)
  if not secret then return refuse("the signature is wrong") end
  local digest = hex.encode(crypto.hash("sha256", request:body()))
  local lines = { request.method, request.original_path, request.query_string, timestamp, nonce, digest }
  local expected = hex.encode(crypto.hmac("sha256", secret, table.concat(lines, "\n")))
  if not crypto.equals(signature, expected) then return refuse("the signature is wrong") end

  -- Only now, or anyone could use nonces up. A timestamp may be ahead of our clock, so it is good for twice MAX_AGE.
  if not redis.call("SET", "nonce:" .. app .. ":" .. nonce, 1, "NX", "EX", 2 * MAX_AGE) then
    return refuse("the nonce has been used")
  end

  request:set_principal(app)
  return chain()
end
