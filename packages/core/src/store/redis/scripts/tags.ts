import { type Script, script } from '../../../client/script.js'
import { MARKER_MS, Operation } from '../../store.js'
import { HOME, REGISTER, TAGS, TICKS_PER_MS } from './home.js'

export const TAGS_PER_COMMAND = 500
/** A dead writer's marker is remembered for this long, to refuse the fills of loads that began under it. */
const LAPSED_MS = 3_600_000

/** Lua: the markers of a tag are a field beside the epoch, as a list of `TOKEN END`. */
const MARKERS = `
local MARKED = 'marked:'

local function lastEnd(markers)
  local last = 0
  for ends in (markers or ''):gmatch('%S+ (%d+)') do last = math.max(last, tonumber(ends)) end
  return last
end`

/**
 * KEYS: a key for each tag. ARGV: the message, an `Operation` and a token for a marker, then the tags.
 * Reply: also the register of strong readers, if the fleet has any.
 */
export const invalidateTagsScript: Script = script(
  'invalidateTags',
  HOME,
  TAGS,
  REGISTER,
  MARKERS,
  `
local message, operation, token = shift(ARGV), shift(ARGV), shift(ARGV)

-- Markers that have lapsed can go, since this invalidation ends whatever was loaded under them.
local function changeMarkers(tag, own)
  for other, ends in (redis.call('HGET', EPOCH, MARKED .. tag) or ''):gmatch('(%S+) (%d+)') do
    if other ~= token and tonumber(ends) > now then own = own .. ' ' .. other .. ' ' .. ends end
  end
  if own == '' then redis.call('HDEL', EPOCH, MARKED .. tag) else redis.call('HSET', EPOCH, MARKED .. tag, own) end
end

local function sweep()
  eachField(EPOCH, function(field, markers)
    if field:sub(1, #MARKED) == MARKED and lastEnd(markers) < now - ${LAPSED_MS} then redis.call('HDEL', EPOCH, field) end
  end)
  redis.call('HSET', EPOCH, 'sweptAt', whole(now))
end

if operation == '${Operation.mark}' then
  markedUntil = now + ${MARKER_MS}
  redis.call('HSET', EPOCH, 'markedUntil', whole(markedUntil))
  if now - (redis.call('HGET', EPOCH, 'sweptAt') or 0) > ${LAPSED_MS} then sweep() end
  for _, tag in ipairs(ARGV) do changeMarkers(tag, token .. ' ' .. whole(markedUntil)) end
elseif operation == '${Operation.unmark}' then
  for _, tag in ipairs(ARGV) do changeMarkers(tag, '') end
end
invalidateTags(KEYS, ARGV, message, now * ${TICKS_PER_MS})
return reply(readRegister())`,
)

/**
 * KEYS: a key for each tag. ARGV: what those start with, how long to remember the tags, and 1 for a fill.
 * Reply: also the tick of each, and for a fill the index and end of each that has a marker.
 */
export const readTagsScript: Script = script(
  'readTags',
  HOME,
  TAGS,
  MARKERS,
  `
local start, life, isForFill = #ARGV[1] + 1, tonumber(ARGV[2]), ARGV[3] == '1'
local recorded, ticks, marked, own = redis.call('MGET', unpack(KEYS)), {}, {}, epoch .. ' '

local function tagOf(key)
  return (key:sub(start):gsub('%%(%x%x)', function(code) return string.char(tonumber(code, 16)) end))
end

for i, key in ipairs(KEYS) do
  local kind = key:sub(start, start)
  if kind == 'u' then
    -- Writers record this tag without touching its own key, so that counts only while the cache is flagged as followed.
    local flag = 'followed:' .. tagOf(key)
    ticks[i] = tickOf(key, tagOf(key), life, redis.call('HEXISTS', EPOCH, flag) == 0)
    redis.call('HSET', EPOCH, flag, whole(now + redis.call('PTTL', key)))
  elseif recorded[i] and recorded[i]:sub(1, #own) == own then
    ticks[i] = tonumber(recorded[i]:sub(#own + 1))
    if isForFill then keepTag(key, life) end
  else
    ticks[i] = tickOf(key, tagOf(key), life, true)
  end
  local markers = isForFill and kind ~= 'k' and markedUntil > now - ${LAPSED_MS} and redis.call('HGET', EPOCH, MARKED .. tagOf(key))
  if markers then table.insert(marked, { i - 1, lastEnd(markers) }) end
end
return reply(ticks, marked)`,
)

/** Invalidates everything in the namespace. Every tag then has the first tick, so everything is held off too. */
export const newEpochScript: Script = script(
  'newEpoch',
  HOME,
  `
if epoch ~= unusedEpoch then newEpoch(now * ${TICKS_PER_MS}) end
return reply()`,
)
