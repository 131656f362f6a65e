import { type Script, script } from '../../../client/script.js'
import { HOME } from './home.js'

/** Lua, after HOME: the modes that operators have chosen, as a line of `CACHE MODE TIME` for each cache. */
export const READ_MODES = "redis.call('HGET', EPOCH, 'modes') or ''"

/**
 * Of two choices for a cache, it keeps the later. ARGV: lines to add, where a time of 0 is now; the channel for notices, and
 * the notice. Reply: also the modes.
 */
export const chooseModesScript: Script = script(
  'chooseModes',
  HOME,
  `
local modes, times, lines = {}, {}, {}
for cache, mode, at in ((${READ_MODES}) .. '\\n' .. ARGV[1]):gmatch('(%S+) (%S+) (%d+)') do
  local known = times[cache] or 0
  at = at == '0' and math.max(now, known + 1) or tonumber(at)
  if at > known then modes[cache], times[cache] = mode, at end
end
for cache, mode in pairs(modes) do table.insert(lines, string.format('%s %s %d', cache, mode, times[cache])) end
table.sort(lines)
if ARGV[1] ~= '' then
  redis.call('HSET', EPOCH, 'modes', table.concat(lines, '\\n'))
  publish(ARGV[2], ARGV[3])
end
return reply(${READ_MODES})`,
)
