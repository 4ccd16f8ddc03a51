-- The same job as `tag_request` and `tag_response` in nginx_gateway.lua.
return function(request, chain)
  request:set_header("X-Caller", "caller:" .. request:header("X-Api-Key"))
  local response = chain()
  response:set_header("X-Seen", "yes")
  return response
end
