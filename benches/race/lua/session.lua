-- The same job as `require_session` in nginx_gateway.lua.
return function(request, chain)
  local user = redis.call("GET", "session:" .. request:header("X-Api-Key"))
  if not user then return { status = 401 } end
  request:set_header("X-User", user)
  return chain()
end
