-- A JWT whose session must still be in Redis, so that signing out takes effect at once.
--
-- args: `secret`, and `open`, a list of path patterns that need no token.

local function refuse(message)
  return { status = 401, json = { code = 401, msg = message } }
end

---@type Filter
return function(request, chain, args)
  for _, pattern in ipairs(args.open or {}) do
    if request:matches(pattern) then return chain() end
  end

  -- These tokens have no `exp`: the session's own lifetime ends them.
  local claims = jwt.verify(request:bearer_token(), { secret = args.secret, require_exp = false })
  if not claims then return refuse("the token is not valid") end
  if redis.call("EXISTS", "session:" .. claims.session) == 0 then return refuse("the session has ended") end

  request:set_principal(claims.user_id, claims)
  request:set_header("X-User-Id", claims.user_id)
  request:set_header("X-User-Name", url.escape(claims.name))
  return chain()
end
