import { adapterCases } from './adapter-cases.js'
import type { Case } from './case.js'
import { derivedCases } from './derived-cases.js'
import { latencyCases } from './latency-cases.js'
import { ownCases } from './own-cases.js'
import { peerCases } from './peer-cases.js'

export const CASES: Case[] = [...peerCases, ...latencyCases, ...ownCases, ...derivedCases, ...adapterCases]
