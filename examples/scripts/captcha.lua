-- Checks the `code` in a JSON body against the one that Redis has for its `uuid`. Each code gets one try.
-- The upstream still gets the whole body.

local function refuse(message)
  return { status = 400, json = { code = 400, msg = message } }
end

---@type Filter
return function(request, chain)
  local body = request:json()
  if type(body) ~= "table" or type(body.uuid) ~= "string" or type(body.code) ~= "string" then
    return refuse("send `uuid` and `code`")
  end

  local expected = redis.call("GETDEL", "captcha:" .. body.uuid)
  if not expected then return refuse("the code has expired") end
  if expected:lower() ~= body.code:lower() then return refuse("the code is wrong") end
  return chain()
end
