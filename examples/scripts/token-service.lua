-- Asks a service who a token belongs to, and remembers the answer for a minute.
--
-- args: `url`, such as lb://accounts/tokens/check.

local LIFETIME = 60

-- The user, false for a token that the service refuses, or nil if it gives no verdict.
local function ask(address, token)
  local ok, reply = pcall(http.post, address, { json = { token = token }, timeout = 2 })
  if ok and reply.status == 200 then return json.decode(reply.body) end
  if ok and reply.status == 401 then return false end
  log.warn("the token service failed:", ok and reply.status or reply)
  return nil
end

---@type Filter
return function(request, chain, args)
  local token = request:bearer_token()
  if not token then return { error = "unauthenticated" } end

  local key = crypto.hash("sha256", args.url .. " " .. token)
  local user = cache.get(key)
  if not user then
    user = ask(args.url, token)
    if user == nil then return { error = "auth_unavailable" } end
    if not user then return { error = "unauthenticated" } end
    cache.set(key, user, LIFETIME)
  end

  request:set_principal(user.id, user)
  request:set_variable("tenant", user.tenant)
  request:set_header("X-Login-User", url.escape(json.encode(user)))
  return chain()
end
