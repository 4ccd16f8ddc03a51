---@meta
-- Tidegate's interface for scripts, for the Lua language server. Keep this file in the folder of your scripts, and write
-- `---@type Filter` above the function that a script returns.

---A number with more digits than a Lua number holds. It can be compared with `==`, joined with `..` and given to `tostring`.
---@class ExactNumber
---@operator concat(Text): string

---@alias Text string|number|ExactNumber
---@alias Fields table<string, Text|Text[]>

---@alias Filter fun(request: Request, chain: (fun(): Response), args: table): Response|Answer|Refusal

---@class Answer
---@field status integer
---@field headers? Fields
---@field body? Text
---@field json? any

---One of the gateway's own errors.
---@class Refusal
---@field error "unauthenticated"|"forbidden"|"auth_unavailable"

---@class Message
---@field header fun(self: Message, name: string): string? Several lines are joined with commas.
---@field header_values fun(self: Message, name: string): string[]
---@field headers fun(self: Message): table<string, string> By name in lower case.
---@field set_header fun(self: Message, name: string, value: Text?) With nil, it removes the header.
---@field add_header fun(self: Message, name: string, value: Text)
---@field remove_header fun(self: Message, name: string)
---@field body fun(self: Message): string Waits for the whole body.
---@field json fun(self: Message): any, string? The decoded body, or nil and why it is not JSON.
---@field set_body fun(self: Message, body: Text)
---@field set_json fun(self: Message, value: any)

---@class Request: Message
---@field method string
---@field path string Escaped, as the filters before this one have left it.
---@field original_path string As the client asked for it.
---@field query_string string
---@field host string
---@field scheme "http"|"https"
---@field client_ip string
---@field id string
---@field route string
---@field principal string?
---@field claims table?
---@field set_method fun(self: Request, method: string)
---@field set_path fun(self: Request, path: string)
---@field matches fun(self: Request, pattern: string): table<string, string>? What the pattern captures, if the path matches.
---@field query fun(self: Request, name: string): string?
---@field query_values fun(self: Request, name: string): string[]
---@field queries fun(self: Request): table<string, string>
---@field set_query fun(self: Request, name: string, value: Text?) With nil, it removes the parameter.
---@field cookie fun(self: Request, name: string): string?
---@field bearer_token fun(self: Request): string?
---@field variable fun(self: Request, name: string): string?
---@field set_variable fun(self: Request, name: string, value: Text)
---@field set_principal fun(self: Request, name: Text, claims: table?)

---@class Response: Message
---@field status integer
---@field set_status fun(self: Response, status: integer)

---@class HttpOptions
---@field headers? Fields
---@field query? Fields
---@field body? Text
---@field json? any
---@field form? Fields
---@field timeout? number In seconds, 2 by default.

---@class HttpReply
---@field status integer
---@field headers table<string, string> By name in lower case.
---@field body string

---@class JwtOptions
---@field secret? string
---@field public_key? string In PEM.
---@field algorithms? string|string[]
---@field issuer? string
---@field audiences? string|string[]
---@field leeway? number In seconds, 60 by default.
---@field require_exp? boolean True by default.
---@field allow_short_secret? boolean

---@alias Sha "sha1"|"sha256"|"sha384"|"sha512"
---@alias AesMode "aes-gcm"|"aes-cbc"|"aes-ecb"

---@class RedisLibrary
---@field call fun(command: string, ...: Text): any Raises an error if the call fails.
redis = {}

---@class HttpLibrary
---@field request fun(method: string, url: string, options: HttpOptions?): HttpReply Raises an error if there is no reply.
---@field get fun(url: string, options: HttpOptions?): HttpReply
---@field post fun(url: string, options: HttpOptions?): HttpReply
http = {}

---@class JsonLibrary
---@field decode fun(text: string): any, string?
---@field encode fun(value: any): string
---@field array fun(): any[] A list that stays `[]` while it is empty.
---@field integer fun(digits: Text): integer|ExactNumber
---@field null lightuserdata
json = {}

---@class CacheLibrary
---@field get fun(key: Text): any
---@field set fun(key: Text, value: any, seconds: number)
---@field delete fun(key: Text)
cache = {}

---@class CryptoLibrary
---@field hash fun(hash: Sha|"md5", data: Text): string Raw bytes.
---@field hmac fun(hash: Sha, key: string, data: Text): string Raw bytes.
---@field equals fun(a: Text, b: Text): boolean In constant time.
---@field encrypt fun(mode: AesMode, key: string, data: string, iv: string?): string
---@field decrypt fun(mode: AesMode, key: string, data: string, iv: string?): string?
---@field random_bytes fun(count: integer): string
---@field uuid fun(): string
crypto = {}

---@class JwtLibrary
---@field verify fun(token: string?, options: JwtOptions): table?, string? The claims, or nil and why not.
jwt = {}

---@class Base64Library
---@field encode fun(data: Text): string
---@field decode fun(text: string): string?
---@field encode_url fun(data: Text): string
---@field decode_url fun(text: string): string?
base64 = {}

---@class HexLibrary
---@field encode fun(data: Text): string
---@field decode fun(text: string): string?
hex = {}

---@class UrlLibrary
---@field escape fun(text: Text): string
---@field unescape fun(text: string): string
---@field encode_form fun(fields: Fields): string
---@field decode_form fun(text: string): table<string, string>
url = {}

---@class LogLibrary
---@field info fun(...: any)
---@field warn fun(...: any)
---@field error fun(...: any)
log = {}

---@class TimeLibrary
---@field now fun(): number Seconds since 1970, with a fraction.
time = {}
