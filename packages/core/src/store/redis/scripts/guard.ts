import { FORMAT } from '../../record.js'

/**
 * Lua, after NOW: reading and writing a record. The guard is empty, or a lease (token, end), or a lease
 * followed by the hold-off's end, the version floor and its end, the sole writer, and each writer (token, end).
 */
export const GUARD = `
local FORMAT, NOBODY, SHORT, LONG = ${FORMAT}, string.rep('\\0', 16), 24, 64

local function blank()
  return { lease = NOBODY, leaseEnd = 0, holdEnd = 0, floor = 0, floorEnd = 0, sole = NOBODY, writers = {}, entries = {} }
end

-- What has lapsed is left out. Bytes that are not ours give a blank record that says so.
local function parse(bytes)
  local record = blank()
  if not bytes then return record end
  record.junk = true
  if type(bytes) ~= 'string' or #bytes < 5 then return record end
  local format, size, at = struct.unpack('>BI4', bytes)
  local shaped = size == 0 or size == SHORT or (size >= LONG and (size - LONG) % SHORT == 0)
  if format ~= FORMAT or not shaped or 5 + size > #bytes then return record end
  if size > 0 then record.lease, record.leaseEnd, at = struct.unpack('>c16d', bytes, at) end
  if size > SHORT then
    record.holdEnd, record.floor, record.floorEnd, record.sole, at = struct.unpack('>dddc16', bytes, at)
  end
  while at <= 5 + size do
    local token, ends
    token, ends, at = struct.unpack('>c16d', bytes, at)
    if ends > now then record.writers[token] = ends end
  end
  while at + 39 <= #bytes do
    local length, id, variant, ends, version = struct.unpack('>I4c16I4dd', bytes, at)
    if length < 40 or at + length - 1 > #bytes then return record end
    if ends > now then
      local entry = { id = id, variant = variant, ends = ends, version = version, bytes = bytes:sub(at, at + length - 1) }
      table.insert(record.entries, entry)
    end
    at = at + length
  end
  record.junk = at <= #bytes
  return record
end

local function read(key)
  return parse(redis.pcall('GET', key))
end

local function store(key, bytes, ends)
  if ends <= now then return redis.call('DEL', key) end
  if ends > 2 ^ 52 then return redis.call('SET', key, bytes) end
  return redis.call('SET', key, bytes, 'PX', string.format('%d', math.ceil(ends - now)))
end

-- The key lives as long as the last thing in it.
local function write(key, record)
  local guard, ends = '', math.max(record.holdEnd, record.floorEnd)
  for token, writerEnd in pairs(record.writers) do
    guard = guard .. struct.pack('>c16d', token, writerEnd)
    ends = math.max(ends, writerEnd)
  end
  if ends > now then
    guard = struct.pack('>dddc16', record.holdEnd, record.floor, record.floorEnd, record.sole) .. guard
  end
  if ends > now or record.leaseEnd > now then guard = struct.pack('>c16d', record.lease, record.leaseEnd) .. guard end
  ends = math.max(ends, record.leaseEnd)
  local bytes = struct.pack('>BI4', FORMAT, #guard) .. guard
  for _, entry in ipairs(record.entries) do
    bytes = bytes .. entry.bytes
    ends = math.max(ends, entry.ends)
  end
  store(key, bytes, ends)
end

-- The highest version that the record knows of. An entry without one holds NaN, which is above nothing.
local function newest(record)
  local highest = record.floorEnd > now and record.floor or -math.huge
  for _, entry in ipairs(record.entries) do
    if entry.version > highest then highest = entry.version end
  end
  return highest
end`
