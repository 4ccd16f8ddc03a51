-- Uses the cache, Redis, a service and both bodies. Redis and the service may be down.
return function(request, chain, args)
  local caller = request:header("X-Caller")
  local number = request:json().number
  request:set_principal(caller)
  cache.set(caller, number, 60)
  local has_redis = pcall(redis.call, "SET", "stamp:" .. caller, number, "EX", 60)
  local has_service = pcall(http.get, "lb://api/stamp", { timeout = 0.5 })

  local response = chain()
  local body = response:json()
  body.caller = caller
  body.cached = cache.get(caller) or number
  body.is_complete = has_redis and has_service
  response:set_json(body)
  return response
end
