import { type Script, script } from '../../../client/script.js'
import { MARKER_MS, Operation } from '../../store.js'
import { HOME, REGISTER, TAGS, TICKS_PER_MS } from './home.js'

/** A dead writer's marker is remembered for this long, to refuse the fills of loads that began under it. */
const LAPSED_MS = 3_600_000

/** Lua: one hash holds the markers of all tags, each tag's as a list of `TOKEN END`. The empty name says when it was swept. */
const MARKERS = `
local MARKERS = shift(KEYS)

local function lastEnd(markers)
  local last = 0
  for ends in (markers or ''):gmatch('%S+ (%d+)') do last = math.max(last, tonumber(ends)) end
  return last
end`

/**
 * KEYS: the markers, then a key for each tag. ARGV: the message, an `Operation` and a token for a marker, then the tags.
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
  for other, ends in (redis.call('HGET', MARKERS, tag) or ''):gmatch('(%S+) (%d+)') do
    if other ~= token and tonumber(ends) > now then own = own .. ' ' .. other .. ' ' .. ends end
  end
  if own == '' then redis.call('HDEL', MARKERS, tag) else redis.call('HSET', MARKERS, tag, own) end
end

local function sweep()
  eachField(MARKERS, function(tag, markers)
    if lastEnd(markers) < now - ${LAPSED_MS} then redis.call('HDEL', MARKERS, tag) end
  end)
  redis.call('HSET', MARKERS, '', whole(now))
end

if operation == '${Operation.mark}' then
  markedUntil = now + ${MARKER_MS}
  redis.call('HSET', EPOCH, 'markedUntil', whole(markedUntil))
  if now - (redis.call('HGET', MARKERS, '') or 0) > ${LAPSED_MS} then sweep() end
  for _, tag in ipairs(ARGV) do changeMarkers(tag, token .. ' ' .. whole(markedUntil)) end
  redis.call('PEXPIRE', MARKERS, ${LAPSED_MS})
elseif operation == '${Operation.unmark}' then
  for _, tag in ipairs(ARGV) do changeMarkers(tag, '') end
end
invalidateTags(KEYS, ARGV, message, now * ${TICKS_PER_MS})
return reply(readRegister())`,
)

/**
 * KEYS: the markers, then a key for each tag. ARGV: each tag, and how long to remember it. Reply: also the tick of each,
 * and the index and end of each that has a marker.
 */
export const readTagsScript: Script = script(
  'readTags',
  HOME,
  TAGS,
  MARKERS,
  `
local ticks, tags, marked = {}, {}, {}
for i, key in ipairs(KEYS) do
  tags[i] = ARGV[2 * i - 1]
  ticks[i] = tickOf(key, tags[i], tonumber(ARGV[2 * i]))
  -- While a cache's tag for unrecorded keys has a key of its own, its writers record their keys' tags instead.
  if tags[i]:sub(1, 1) == 'u' then redis.call('HSET', EPOCH, 'followed:' .. tags[i], whole(now + redis.call('PTTL', key) + 1000)) end
end
if markedUntil > now - ${LAPSED_MS} then
  for i, markers in ipairs(redis.call('HMGET', MARKERS, unpack(tags))) do
    if markers then table.insert(marked, { i - 1, lastEnd(markers) }) end
  end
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
