-- nginx+Lua: one pooled Redis call a request, as APISIX and Kong make by default, without their plugin overhead.

local cjson = require('cjson')
local redis = require('nginx.redis')
local gateway = {}

local function connect(port)
  local client = redis:new()
  assert(client:connect('127.0.0.1', port))
  return client
end

local function run(port, script, ...)
  local client = connect(port)
  script.sha = script.sha or assert(client:script('LOAD', script.text))
  local result = assert(client:evalsha(script.sha, ...))
  client:set_keepalive(60000, 128)
  return result
end

local function script(name)
  return { text = assert(io.open(ngx.config.prefix() .. name)):read('*a') }
end

local bucket = script('bucket.lua')

function gateway.limit(port, rate, burst)
  local left = run(port, bucket, 1, 'bucket:' .. ngx.var.http_x_api_key, rate, burst)
  ngx.header['X-RateLimit-Remaining'] = math.max(left, 0)
  if left < 0 then return ngx.exit(429) end
end

local visit = script('visit.lua')

function gateway.redirect(port, code)
  local visitor = ngx.var.remote_addr .. ngx.var.http_user_agent
  local url = run(port, visit, 3, 'url:' .. code, 'pv:' .. ngx.today() .. code, 'uv:' .. ngx.today() .. code, visitor)
  if url == ngx.null then return ngx.exit(404) end
  ngx.header['Cache-Control'] = 'no-cache, no-store'
  return ngx.redirect(url)
end

function gateway.tag_request()
  ngx.req.set_header('X-Caller', 'caller:' .. ngx.var.http_x_api_key)
end

function gateway.tag_response()
  ngx.header['X-Seen'] = 'yes'
end

function gateway.require_session(port)
  local client = connect(port)
  local user = assert(client:get('session:' .. ngx.var.http_x_api_key))
  client:set_keepalive(60000, 128)
  if user == ngx.null then return ngx.exit(401) end
  ngx.req.set_header('X-User', user)
end

function gateway.reserve_tokens()
  ngx.req.read_body()
  local body = cjson.decode(ngx.req.get_body_data())
  body.stream_options = { include_usage = true }
  ngx.req.set_body_data(cjson.encode(body))
  ngx.ctx.reserved = body.max_tokens
  if ngx.shared.tokens:incr(ngx.var.http_x_api_key, body.max_tokens, 0) > 1e12 then return ngx.exit(429) end
end

-- It parses only the event that has the usage, and leaves that event in the stream.
function gateway.settle_tokens()
  local context = ngx.ctx
  local text = (context.rest or '') .. ngx.arg[1]
  local start = 1
  while true do
    local stop = text:find('\n\n', start, true)
    if not stop then break end
    local event = text:sub(start + 6, stop)
    if event:find('"total_tokens"', 1, true) then
      ngx.shared.tokens:incr(ngx.var.http_x_api_key, cjson.decode(event).usage.total_tokens - context.reserved)
    end
    start = stop + 2
  end
  context.rest = text:sub(start)
end

function gateway.remove_passwords()
  local parts = ngx.ctx.parts or {}
  ngx.ctx.parts = parts
  parts[#parts + 1] = ngx.arg[1]
  ngx.arg[1] = nil
  if not ngx.arg[2] then return end
  local users = cjson.decode(table.concat(parts))
  for _, user in ipairs(users) do
    user.password = nil
  end
  ngx.arg[1] = cjson.encode(users)
end

return gateway
