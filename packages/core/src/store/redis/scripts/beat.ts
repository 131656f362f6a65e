import { type Script, script } from '../../../client/script.js'
import { HOME, REGISTER, TAGS } from './home.js'
import { READ_MODES } from './modes.js'
import { KEEP_MS } from './roll.js'

/**
 * Sends a heartbeat. ARGV: the instance, its channel, the message, and for how long to register it as a strong reader, or 0.
 * Reply: also the modes.
 */
export const beatScript: Script = script(
  'beat',
  HOME,
  TAGS,
  REGISTER,
  `
local instance, channel, message, life = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
readFloor()
checkRegister()
if life > 0 then
  redis.call('HSET', FLEET, instance, now + life)
  if life >= longestRegistration() then redis.call('HSET', EPOCH, 'strong', life, 'strongAt', whole(now)) end
end
if redis.call('PTTL', EPOCH) < ${KEEP_MS / 2} then
  for _, key in ipairs({ SERIAL, EPOCH, RECENT, FLEET }) do redis.call('PEXPIRE', key, ${KEEP_MS}) end
end
publish(channel, message)
return reply(${READ_MODES})`,
)

/** Sends a message that invalidates nothing. ARGV: a channel, and the message. Reply: also the number of listeners. */
export const tellScript: Script = script('tell', HOME, 'return reply(publish(ARGV[1], ARGV[2]))')

/** Leaves the roll, and the register of strong readers. ARGV: the instance. */
export const leaveScript: Script = script(
  'leave',
  HOME,
  "redis.call('HDEL', FLEET, ARGV[1])",
  'return reply()',
)
