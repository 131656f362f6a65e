import { expect, test } from 'vitest'
import { Pressure } from './pressure.js'

/** The room after windows of these lengths, in each of which ten times as many calls arrive as start. */
function roomAfter(windows) {
  const pressure = new Pressure(0)
  let [now, room] = [0, 0]
  for (const ms of windows) {
    for (let call = 0; call < 100; call++) pressure.arrived(now)
    for (let call = 0; call < 10; call++) pressure.started()
    now += ms
    room = pressure.room(now, 30_000)
  }
  return room
}

test('a queue is cut when it has grown for two seconds, but not after one burst that blocked for as long', () => {
  expect([roomAfter([500, 500, 500, 500]), roomAfter([500, 500, 500]), roomAfter([4000])]).toEqual([
    40,
    Infinity,
    Infinity,
  ])
})
